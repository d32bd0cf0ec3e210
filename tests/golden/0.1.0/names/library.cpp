// Every public C++ name and member of release 0.1.0. It must go on compiling, and is never run.
#include <array>

#include <floret/client.hpp>

namespace {

using namespace floret;
using namespace std::chrono_literals;
using Ids = std::vector<TokenId>;

template <class Type>
void gives(const Type&) {}

[[maybe_unused]] void joining(const Error& error) {
  const Membership membership = Membership::resolve({"127.0.0.1:7470"}, "swarm.key");
  const ClientOptions options{.timeout = 30s, .request_timeout = 10min, .allow_mixed = true};
  gives(Swarm(Membership::resolve({}, {}), Identity()));
  gives(Swarm(membership, Identity(), options));
  gives<std::shared_ptr<Swarm>>(connect_as_user(membership));
  gives<std::shared_ptr<Swarm>>(connect_as_user(membership, options));

  gives<std::exception>(error);
  gives<Fault>(error.fault());
  gives(std::array{Fault::mistake, Fault::busy, Fault::gone, Fault::internal});
}

[[maybe_unused]] void tensors() {
  const Tensor tensor(DType::f32, {2, 3});
  gives<Tensors>({tensor, Tensor(), Tensor::zeros({2, 3})});
  gives(std::array{tensor.dtype(), DType::i64, DType::boolean});
  gives<std::vector<std::int64_t>>(tensor.shape());
  gives<std::span<float>>(tensor.floats());
  gives<std::span<std::byte>>(tensor.bytes());
}

[[maybe_unused]] void blocks(const std::shared_ptr<Swarm>& swarm, const Tensor& input) {
  const std::vector<std::string> uids{block_uid("digest", 3)};
  gives<std::vector<std::optional<RemoteBlocks>>>(find_blocks(swarm, uids, 5s));
  gives<std::vector<std::optional<RemoteBlocks>>>(find_blocks_async(swarm, uids, 5s).get());
  if (const std::optional<RemoteBlocks> found = find_blocks(swarm, uids).at(0)) {
    const RemoteBlocks range(swarm, found->model(), {0, 10});
    gives<Tensor>(range.forward(input));
    gives<Tensor>(range.backward(input, input));
  }
}

[[maybe_unused]] void sessions(const RemoteBlocks& range, const Tensor& input) {
  const std::stop_token stop;
  const SessionOptions options{
      .rows = 2, .reserve = 512, .chunk_tokens = 256, .scope = "user", .stop = stop};
  InferenceSession session = range.open_session(options);
  gives<Tensor>(session.step(input));
  session.send(std::array{1, 1}, input);
  gives<Tensor>(session.receive());
  session.rewind(3);
  session.reorder(std::array{1, 1});
  session.set_stop(stop);
  gives<int>(session.reused_tokens());
  gives<bool>(session.is_exact());
  gives<std::size_t>(session.route().size());
  gives<std::chrono::duration<double>>(session.step_times().nodes.at(0));
  gives<std::chrono::duration<double>>(session.step_times().network);
}

class OwnDrafter : public Drafter {
public:
  std::optional<Grounds> grounds(std::span<const TokenId> text) const override {
    const std::array all{Grounds::slight, Grounds::weak, Grounds::fair, Grounds::strong,
                         Grounds::overwhelming};
    return all.at(text.size());
  }
  TokenId guess(std::span<const TokenId> text) override { return text.back(); }
};

[[maybe_unused]] void text(const std::shared_ptr<Swarm>& swarm) {
  LanguageModel model("org/name", [&] { return swarm; }, {});
  const LanguageModel faster(
      "org/name", [&] { return swarm; }, ModelOptions{.compute = {.threads = 4}});
  const Tokenizer tokenizer = load_tokenizer(model.repository());
  const Ids prompt = tokenizer.encode("Once upon a time");
  TextStream stream(tokenizer, prompt);
  const auto on_token = [&](const NewToken& token) { gives<std::string>(stream.push(token.id)); };

  GenerationOptions options{.max_new_tokens = 64,
                            .sampling = {.temperature = 0.8, .top_k = 5, .top_p = 0.9, .seed = 1},
                            .end_tokens = model.end_tokens(tokenizer),
                            .drafter = nullptr};
  options.drafter = std::make_shared<TextLookup>();
  options.drafter = std::shared_ptr<Drafter>(new DraftModel("org/small", model, {}));
  options.drafter = std::make_shared<OwnDrafter>();
  const Generation answer = generate(model, prompt, options, on_token);
  gives<Ids>(answer.ids);
  gives<std::string>(stream.finish());

  InferenceSession session = model.open_session({});
  gives<Generation>(generate(model, session, prompt, options, on_token));
  model.rewind(session, 3);
}

[[maybe_unused]] void training(const std::shared_ptr<Swarm>& swarm, LanguageModel& model,
                               const Tensor& input, const Ids& ids) {
  model.use_adapter("out/");
  const Adapter adapter = AdapterFolder("out/", model.layers(), model.checkpoint()).read();
  gives<Tensors>(adapter.values());
  save_adapter("out/", adapter, model.layers(), "org/name");

  const RemoteBlocks adapted(swarm, model.card(), {0, 10}, RemoteAdapter(adapter.blocks));
  const Trace trace = adapted.trace(std::array{2, 3}, input);
  const Gradients gradients = adapted.backward(trace, trace.output);
  gives<Tensor>(gradients.input);
  gives<Tensor>(gradients.adapter.at(3));

  SwarmObjective objective(model, 256);
  const std::vector<Example> examples{{ids}, {.ids = ids, .first_target = 2}};
  const auto [loss, gradient] = objective.slope(adapter, examples);
  gives<double>(loss);
  gives<Adapter>(gradient);
}

[[maybe_unused]] void experts(const std::shared_ptr<Swarm>& swarm, const Tensor& input) {
  const auto directory = std::make_shared<ExpertDirectory>(swarm);
  const std::vector<ExpertUid> uids{ExpertUid::parse("ffn.3.17")};
  const RemoteExpert expert(directory, uids.at(0));
  const RemoteExpert::Pass pass = expert.forward({input});
  gives<Tensors>(expert.backward(pass, pass.outputs));
  gives<std::vector<std::int64_t>>(expert.schema().inputs.at(0).shape);
  gives<DType>(expert.schema().outputs.at(0).dtype);

  const auto listing = directory->list(uids).at(0);
  gives<std::set<std::string>>(listing.names);
  gives<std::set<int>>(listing.branches);
  gives<std::set<int>>(listing.experts);

  ExpertCalls calls(*swarm);
  if (const auto host = directory->find(uids).at(0)) {
    gives<std::size_t>(calls.forward(*host, {input}));
    gives<std::size_t>(calls.backward(*host, {input}, {input}));
  }
  if (const auto outcome = calls.next()) {
    gives<std::size_t>(outcome->call);
    gives<Tensors>(outcome->tensors);
    gives<std::optional<Error>>(outcome->error);
  }
}

}  // namespace

// Only here, so that all of the above needs nothing but the public header.
#include "client/experts/remote_modules.hpp"

namespace {

[[maybe_unused]] void mixtures(const std::shared_ptr<ExpertDirectory>& directory,
                               const RemoteExpert& expert, const at::Tensor& x) {
  RemoteExpertModule one(expert);
  gives<torch::nn::Module>(one);
  gives<at::Tensor>(one.forward(x));

  RemoteMixture mixture(directory, 1024,
                        {.name = "ffn",
                         .grid = {32, 32},
                         .k_best = 4,
                         .k_min = 1,
                         .backward_k_min = 1,
                         .forward_timeout = 1s,
                         .backward_timeout = 1s,
                         .timeout_after_k_min = 1s});
  gives<torch::nn::Module>(mixture);
  gives<at::Tensor>(mixture.forward(x));
  const Mixed mixed = mixture.call({x});
  gives<std::vector<at::Tensor>>(mixed.outputs);
  gives<at::Tensor>(mixed.experts);

  const SwitchOptions options{.jitter_eps = 0.01, .utilization_alpha = 0.9, .grid_dropout = 0.1};
  RemoteSwitch gate(directory, 1024, {.name = "ffn", .grid = {32}}, options);
  gives<at::Tensor>(gate.forward(x));
  gives<at::Tensor>(gate.call({x}).balancing_loss);
}

}  // namespace
