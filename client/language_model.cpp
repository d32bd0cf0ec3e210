#include "client/language_model.hpp"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/base/json.hpp"
#include "runtime/config/node_config.hpp"
#include "runtime/discovery/revision.hpp"
#include "runtime/model/token_ids.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

constexpr const char* tokenizer_file = "tokenizer.json";

/// Written as the token, or as an object that holds it.
std::optional<std::string> named_end_token(Repository& repository) {
  constexpr const char* file = "tokenizer_config.json";
  const auto text = repository.read(file);
  if (!text) return std::nullopt;
  nlohmann::json config = parse_json(*text, repository.describe(file));
  if (!config.is_object()) return std::nullopt;
  nlohmann::json& token = config["eos_token"];
  const nlohmann::json& content = token.is_object() ? token["content"] : token;
  return content.is_string() ? std::optional(content.get<std::string>()) : std::nullopt;
}

}  // namespace

std::optional<Tokenizer> find_tokenizer(Repository& repository) {
  const auto text = repository.read(tokenizer_file);
  if (!text) return std::nullopt;
  return Tokenizer(*text, repository.describe(tokenizer_file));
}

Tokenizer load_tokenizer(Repository& repository) {
  if (auto tokenizer = find_tokenizer(repository)) return *tokenizer;
  refuse("text needs a tokenizer, and there is no {}", repository.describe(tokenizer_file));
}

LanguageModel::LanguageModel(const std::string& name, Connect connect, ModelOptions options,
                             const std::optional<std::string>& adapter)
    : connect_(std::move(connect)),
      options_(options),
      checkpoint_(std::make_shared<const Checkpoint>(Repository::open(resolve(name)))),
      shape_(Model(checkpoint_, options.compute).shape()),
      card_(describe_model(*checkpoint_, shape_)) {
  if (adapter) use_adapter(*adapter);
}

const std::shared_ptr<Swarm>& LanguageModel::swarm() {
  const std::lock_guard lock(connecting_);
  if (!swarm_) swarm_ = connect_();
  return swarm_;
}

std::string LanguageModel::resolve(const std::string& name) {
  return lacks_revision(name) ? with_served_revision(*swarm(), name) : name;
}

std::vector<TokenId> LanguageModel::end_tokens(const std::optional<Tokenizer>& tokenizer) const {
  std::vector<TokenId> ids = checkpoint_->end_tokens();
  if (!tokenizer) return ids;
  const auto token = named_end_token(repository());
  if (const auto id = token ? tokenizer->find(*token) : std::nullopt) ids.push_back(*id);
  return ids;
}

void LanguageModel::check_prompt(std::span<const TokenId> ids) const {
  check_token_ids(ids, shape_.vocab_size);
  check_context(lead() + std::ssize(ids), card_);
}

void LanguageModel::use_adapter(const std::string& source) {
  if (lazy_ends_->are_loaded || lazy_ends_.use_count() > 1)
    refuse("an adapter must be chosen before the first session");
  std::error_code counts_as_absent;
  if (source.find('/') == std::string::npos && !std::filesystem::exists(source, counts_as_absent)) {
    blocks_adapter_ = RemoteAdapter(preloaded(source));
    ends_adapter_ = {};
    return;
  }
  Adapter adapter = AdapterFolder(source, layers(), *checkpoint_).read();
  check_context(adapter.ends.layout().prompt_length + 1, card_);
  ends_adapter_ = std::move(adapter.ends);
  blocks_adapter_ = RemoteAdapter(std::move(adapter.blocks));
}

void LanguageModel::share_ends_with(const LanguageModel& other) {
  if (card_.digest == other.card_.digest && ends_adapter_.empty() && other.ends_adapter_.empty()) {
    lazy_ends_ = other.lazy_ends_;
  }
}

NamedAdapter LanguageModel::preloaded(const std::string& name) {
  blocks().fastest_legs();  // Waits for nodes that are still starting.
  return find_preloaded(*swarm(), card_, name);
}

RemoteBlocks LanguageModel::blocks() {
  return {swarm(), card_, {0, card_.num_blocks}, blocks_adapter_};
}

Model LanguageModel::local_model(std::span<const Leg> route) const {
  ComputeOptions compute = options_.compute;
  if (options_.weights_follow_route)
    compute.weights = parse_weights(route.back().node.record.arithmetic.weights);
  return {checkpoint_, compute};
}

InferenceSession LanguageModel::open_session(SessionOptions options) {
  // First, since a session would hold its nodes' cache throughout the download.
  if (LazyEnds& lazy = *lazy_ends_; !lazy.are_loaded) {
    // Not under the lock, where others would wait out this call's timeout before their own.
    const std::vector<Leg> route = blocks().fastest_legs(options.stop);
    const std::lock_guard lock(lazy.loading);
    if (!lazy.ends) lazy.ends = std::make_unique<SharedEnds>(local_model(route), ends_adapter_);
    lazy.are_loaded = true;
  }
  const int rows = options.rows;
  options.reserve += lead();
  InferenceSession session = blocks().open_session(std::move(options));
  if (lead() > 0) {
    const std::vector prompts(rows, ends().embed(ends_adapter_.prompt(), 0));
    session.step(std::vector(rows, lead()), Tensor::concatenate(prompts));
  }
  return session;
}

Tensor LanguageModel::feed(InferenceSession& session, std::span<const TokenId> ids) {
  const int count = static_cast<int>(ids.size());
  return session.step({&count, 1}, ends().embed(ids, session.position()));
}

Tensor LanguageModel::logits(const Tensor& hidden) {
  // Here, so that a mistake does not fail those who would have shared its pass.
  check_hidden(hidden, hidden.shape().empty() ? 1 : hidden.size(0), card_);
  return ends().logits([&] { return hidden; });
}

void LanguageModel::send(InferenceSession& session, std::span<const TokenId> ids) {
  const int count = static_cast<int>(ids.size());
  session.send({&count, 1}, ends().embed(ids, session.position()));
}

Tensor LanguageModel::receive_logits(InferenceSession& session, int tokens) {
  return ends().logits([&] {
    const Tensor hidden = session.receive();
    return hidden.slice(hidden.size(0) - tokens, hidden.size(0));
  });
}

bool LanguageModel::ignores_chunking(const InferenceSession& session) const {
  const auto repeats_itself = [](const Leg& leg) { return gives_same_bits(leg, leg); };
  return options_.compute.kernels == Kernels::tuned &&
         std::ranges::all_of(session.route(), repeats_itself);
}

}  // namespace floret
