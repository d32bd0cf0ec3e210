#include <atomic>

#include "apps/stop_signals.hpp"
#include "apps/train_config.hpp"
#include "client/swarm_objective.hpp"
#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/base/log.hpp"
#include "runtime/training/dataset.hpp"
#include "runtime/training/first_adapter.hpp"
#include "runtime/training/recorder.hpp"

namespace floret {
namespace {

constexpr std::size_t max_data_bytes = 1U << 30U;

/// Once the trainer has begun to ask, the first signal is a request to it. Any other kills.
class Interruption {
public:
  bool requested() {
    polled_ = true;
    return request_.stop_requested();
  }
  std::stop_token token() const { return request_.get_token(); }

private:
  void hear(int signal) {
    if (!polled_ || !request_.request_stop()) signals_.die_of(signal);
    log::info("saving after the step in hand; interrupt again to stop without that");
  }

  std::atomic<bool> polled_ = false;
  std::stop_source request_;
  StopSignals signals_;
  std::jthread listener_ = signals_.listen([this](int signal) { hear(signal); });
};

struct Start {
  Adapter adapter;
  /// Of the adapter that was given. Without one, the values are yet to be drawn.
  std::optional<std::string> digest;
};

Start choose_start(const TrainConfig& config, const LanguageModel& model) {
  const AdapterSettings& settings = config.training.adapter;
  const int context = model.card().context_length;
  if (!config.model.adapter) return {lay_out_adapter(settings, model.layers(), context)};
  const AdapterFolder folder(*config.model.adapter, model.layers(), model.checkpoint());
  Start start{folder.read(), folder.digest()};
  if (folder.has_dropout())
    log::warn("--adapter sets lora_dropout, but Floret trains without dropout");
  check_adapter_fits(start.adapter, settings, model.layers(), context);
  return start;
}

Dataset tokenize(const std::vector<Passage>& passages, const TrainConfig& config,
                 const LanguageModel& model, const Adapter& adapter) {
  const Tokenizer tokenizer = load_tokenizer(model.repository());
  const int room = model.card().context_length - adapter.ends.layout().prompt_length;
  Tokenizing tokenizing{[&](std::string_view text) { return tokenizer.encode(text); },
                        model.end_tokens(tokenizer), model.shape().vocab_size,
                        std::min(config.training.max_length, room)};
  std::erase_if(tokenizing.end_tokens, [&](TokenId id) { return id >= tokenizing.vocab_size; });
  std::optional<ChatTemplate> chat;  // Plain text needs none, even one that Floret would refuse.
  tokenizing.transcribe = [&](const Conversation& conversation) {
    if (!chat) chat = ChatTemplate::find(model.repository());
    if (!chat)
      refuse(R"({} has no chat template; use "prompt" and "completion")", config.model.model);
    return chat->transcribe(conversation, tokenizer, tokenizing.max_length);
  };
  Dataset data = make_dataset(passages, tokenizing, config.data.string());
  if (data.truncated > 0) {
    log::warn("truncated {} of {} examples to {} tokens{}", data.truncated, passages.size(),
              tokenizing.max_length,
              tokenizing.max_length == room ? ", all that the model's context has room for"
                                            : "; see --max-length");
  }
  if (data.dropped > 0) {
    log::warn("dropped {} of {} examples, which have no token to predict", data.dropped,
              passages.size());
  }
  return data;
}

int longest_row_of(const Dataset& data, const Adapter& adapter) {
  std::size_t tokens = 0;
  for (const Example& example : data.examples) tokens = std::max(tokens, example.ids.size() - 1);
  return adapter.ends.layout().prompt_length + static_cast<int>(tokens);
}

RunIdentity identify(const TrainConfig& config, const LanguageModel& model, const Start& start,
                     const Dataset& data) {
  RunIdentity run{model.card().digest, data.digest(), config.training.recipe()};
  run.recipe.merge(recipe_of(start.adapter));
  run.recipe["--adapter"] = start.digest.value_or("none");
  return run;
}

LanguageModel open_bare(ModelFlags flags) {
  flags.adapter.reset();
  return flags.open();
}

void log_plan(const Course& course, const TrainingState& state) {
  std::size_t values = 0;
  for (const Tensor& part : state.adapter.values()) values += part.floats().size();
  log::info("training {} values for {} steps on {} examples, with {} held out", values,
            course.total_steps(), course.training().size(), course.held_out().size());
}

}  // namespace

void run_train(const ConfigFlags& flags) {
  Interruption interruption;
  const TrainConfig config = TrainConfig::compose(flags);
  auto passages = parse_passages(read_file(config.data, max_data_bytes), config.data.string());
  RunFolder folder(config.out, config.resume);
  LanguageModel model = open_bare(config.model);
  const Start start = choose_start(config, model);
  Dataset data = tokenize(std::exchange(passages, {}), config, model, start.adapter);
  RunIdentity run = identify(config, model, start, data);
  const int longest_row = longest_row_of(data, start.adapter);
  Course course(std::move(data.examples), config.training);
  run.total_steps = course.total_steps();

  const auto write_adapter = [&](const Adapter& adapter) {
    save_adapter(folder.path(), adapter, model.layers(), config.model.model);
  };
  Recorder recorder(folder, run, write_adapter, [&] { return interruption.requested(); });
  const std::optional<TrainingState> saved = recorder.rewind(start.adapter);
  TrainingState state = saved ? *saved : TrainingState{start.adapter};
  log_plan(course, state);
  if (saved) log::info("resuming after step {}", state.step);
  try {
    SwarmObjective objective(model, config.micro_batch_tokens,
                             {state.weights, interruption.token()});
    if (state.step < course.total_steps()) {
      objective.check_longest_row(longest_row);
      state.weights = objective.weights();
    }
    if (!saved && !start.digest) {
      draw_first_values(state.adapter, course.training(), objective, config.training.seed);
    }
    Trainer(config.training, course, objective, recorder).run(state, saved.has_value());
  } catch (const Error& error) {
    fail(error.fault(), "after step {}: {}; {}", state.step, error.what(), recorder.what_is_kept());
  }
  if (state.step < course.total_steps()) {
    fail(Fault::internal, "interrupted; {}, and --resume goes on from it", recorder.what_is_kept());
  }
  print(fmt::format("trained for {} steps; the adapter is in {}\n", state.step,
                    folder.path().string()));
}

}  // namespace floret
