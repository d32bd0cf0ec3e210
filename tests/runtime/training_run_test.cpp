#include <algorithm>
#include <cmath>
#include <limits>

#include <nlohmann/json.hpp>

#include "runtime/checkpoint/checked_file.hpp"
#include "runtime/training/dataset.hpp"
#include "runtime/training/first_adapter.hpp"
#include "runtime/training/recorder.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using Steps = std::vector<std::int64_t>;

doctest::Approx near(double value) { return doctest::Approx(value).epsilon(2e-6); }

std::vector<float> values_of(const Tensor& tensor) {
  return {tensor.floats().begin(), tensor.floats().end()};
}

/// The mean, over the targets, of the squared distances from the prompt's values to the token's id.
struct Bowl : Objective {
  int calls = 0;
  int finite_calls = std::numeric_limits<int>::max();

  double loss(const Adapter& adapter, std::span<const Example> examples) override {
    return slope(adapter, examples).loss;
  }

  Slope slope(const Adapter& adapter, std::span<const Example> examples) override {
    Slope result{++calls > finite_calls ? std::nan("") : 0, adapter.zeros()};
    const auto values = adapter.ends.values().floats();
    const auto targets = static_cast<double>(count_targets(examples));
    for (const Example& example : examples) {
      for (const double id : std::span(example.ids).subspan(example.first_target)) {
        for (std::size_t i = 0; i < values.size(); ++i) {
          const double gap = values[i] - id;
          result.loss += gap * gap / targets;
          result.gradient.ends.values().floats()[i] += static_cast<float>(2 * gap / targets);
        }
      }
    }
    return result;
  }

  Tensor embeddings(std::span<const TokenId> ids) override {
    Tensor vectors(DType::f32, {std::ssize(ids), 4});
    for (std::size_t i = 0; i < 4 * ids.size(); ++i) {
      vectors.floats()[i] = static_cast<float>(ids[i / 4]);
    }
    return vectors;
  }
};

std::vector<Example> five_examples() {
  return {{{1, 2, 3}}, {{4, 5}}, {{6, 7, 8, 9}}, {{2, 9, 4}}, {{3, 1}}};
}

TrainingState first_state() {
  Adapter adapter{AdapterPart({1, 3}), {AdapterPart()}};
  std::ranges::copy(std::vector{0.5F, -1.0F, 2.0F}, adapter.ends.values().floats().begin());
  return {adapter};
}

struct Run : Trainer::Host {
  TrainingSettings settings{.steps = 8,
                            .batch_size = 4,
                            .held_out = 0,
                            .shuffle = false,
                            .lr = 0.3,
                            .warmup_steps = 2,
                            .weight_decay = 0.1,
                            .max_grad_norm = 10};
  Bowl bowl;
  TrainingState state = first_state();
  Duration step_time{};
  std::size_t stop_after = 1000;
  std::vector<StepReport> reports;
  Steps evaluations;
  Steps saves;

  void train(bool resumed = false) {
    Course course(five_examples(), settings);
    Trainer(settings, course, bowl, *this).run(state, resumed);
  }

  Time now() override { return Time() + step_time * bowl.calls; }
  bool stop_requested() override { return reports.size() >= stop_after; }
  void stepped(const StepReport& report) override { reports.push_back(report); }
  void evaluated(std::int64_t step, double) override { evaluations.push_back(step); }
  void save(const TrainingState& saved) override { saves.push_back(saved.step); }
};

TEST_CASE("the rates are those of transformers' schedules with warm-up") {
  const std::map<Decay, std::vector<double>> expected{
      {Decay::linear, {0, 0.25, 0.5, 0.4, 0.3, 0.2, 0.1}},
      {Decay::cosine, {0, 0.25, 0.5, 0.452254249, 0.327254249, 0.172745751, 0.047745751}},
      {Decay::constant, {0, 0.25, 0.5, 0.5, 0.5, 0.5, 0.5}}};
  for (const auto& [decay, rates] : expected) {
    for (int i = 0; i < 7; ++i) CHECK(Schedule{0.5, decay, 2, 7}.rate(i) == near(rates[i]));
  }
}

TEST_CASE_FIXTURE(Run, "steps follow torch's AdamW and clip_grad_norm_, however they are batched") {
  SUBCASE("whole") {}
  SUBCASE("accumulated over batches of unequal lengths") {
    settings.batch_size = 2;
    settings.accumulate = 2;
  }
  train();
  const std::vector losses{111.0, 5.25, 107.6006, 3.617691, 95.27394, 2.619732, 88.69578, 2.309447};
  const std::vector norms{19.09679, 4.582576, 18.73739, 3.804046,
                          17.37191, 3.237117, 16.59731, 3.039373};
  REQUIRE(reports.size() == 8);
  for (int i = 0; i < 8; ++i) {
    CHECK(reports[i].step == i + 1);
    CHECK(reports[i].loss == near(losses[i]));
    CHECK(reports[i].gradient_norm == near(norms[i]));
  }
  CHECK(reports[0].tokens == 12);
  CHECK(reports[0].targets == 8);
  const auto values = values_of(state.adapter.ends.values());
  CHECK(values[0] == near(1.34549141));
  CHECK(values[1] == near(0.18341941));
  CHECK(values[2] == near(2.21304226));
}

TEST_CASE_FIXTURE(Run, "a norm of 0 turns clipping off") {
  clip_gradient(state.adapter, 0);
  CHECK(values_of(state.adapter.ends.values()) == std::vector{0.5F, -1.0F, 2.0F});
}

TEST_CASE_FIXTURE(Run, "a run is saved and evaluated at its ends, and as often as asked") {
  settings.held_out = 0.2;
  settings.checkpoint_every = 3;
  settings.eval_every = 5;
  train();
  CHECK(saves == Steps{0, 3, 6, 8});
  CHECK(evaluations == Steps{0, 5, 8});
}

TEST_CASE_FIXTURE(Run, "slow steps are saved by the clock") {
  step_time = 25s;
  train();
  CHECK(saves == Steps{0, 3, 6, 8});
}

TEST_CASE_FIXTURE(Run, "a state whose loss is not finite is never saved") {
  settings.checkpoint_every = 1;
  SUBCASE("within the run") { bowl.finite_calls = 3; }
  SUBCASE("at its end") { bowl.finite_calls = 8; }
  check_fails(Fault::internal, "loss is not finite", [&] { train(); });
  CHECK(saves.back() == bowl.finite_calls - 1);
}

TEST_CASE_FIXTURE(Run, "a run that is stopped saves, and goes on as if it never was") {
  settings.held_out = 0.2;
  settings.shuffle = true;
  settings.batch_size = 3;
  Run whole;
  whole.settings = settings;
  whole.train();

  stop_after = 4;
  train();
  CHECK(saves == Steps{0, 4});
  stop_after = 1000;
  train(/*resumed=*/true);
  CHECK(evaluations == whole.evaluations);
  CHECK(values_of(state.adapter.ends.values()) == values_of(whole.state.adapter.ends.values()));
}

struct SavedRun : TemporaryFolder {
  RunIdentity run{"model", "data", {{"--lr", "0.1"}, {"--method", "lora"}}, 8};
  std::filesystem::path file = path() / "checkpoint.safetensors";
  TrainingState state = first_state();

  SavedRun() {
    adamw_step(state, first_state().adapter, 0.1, 0);
    write_state(file, state, run);
  }

  void check_refused(std::string_view naming) const {
    check_fails(Fault::mistake, naming, [&] { read_state(file, state.adapter, run); });
  }
};

TEST_CASE_FIXTURE(SavedRun, "a checkpoint gives its state back, to a run that may have grown") {
  run.total_steps = 9;
  const TrainingState read = read_state(file, state.adapter, run);
  CHECK(read.step == 1);
  for (const auto part :
       {&TrainingState::adapter, &TrainingState::first_moment, &TrainingState::second_moment}) {
    CHECK(values_of((read.*part).ends.values()) == values_of((state.*part).ends.values()));
  }
}

TEST_CASE_FIXTURE(SavedRun, "another run's checkpoint is refused, with what differs") {
  run.total_steps = 7;
  check_refused("--steps and --epochs may only grow");
  run.data_digest = "other";
  check_refused("--data had other examples");
  run.recipe["--lr"] = "0.2";
  check_refused("--lr was 0.1 and is now 0.2");
  run.recipe["--method"] = "prompt";
  check_refused(": --method was lora and is now prompt;");
  run.model_digest = "other";
  check_refused("another model");
}

TEST_CASE_FIXTURE(SavedRun, "a checkpoint that is cut or changed anywhere is refused") {
  const std::string whole = read_file(file);
  for (std::size_t at = 0; at < whole.size(); at += 7) {
    std::ofstream(file) << whole.substr(0, at);
    check_refused("checkpoint.safetensors is damaged");
    std::string changed = whole;
    changed[at] ^= 1;
    std::ofstream(file) << changed;
    check_refused("checkpoint.safetensors");
  }
  std::string newer = whole;
  std::ofstream(file) << newer.replace(whole.find(R"("version":"1")"), 13, R"("version":"2")");
  check_refused("its checksum is wrong");
  CheckedFile{{}, {{"version", "2"}}}.write(file);
  check_refused("format version 2");
}

TEST_CASE_FIXTURE(SavedRun, "resuming drops later metrics and drafts, and nothing else") {
  const std::string kept = "{\"step\":0,\"held_out_loss\":2}\n{\"step\":1,\"loss\":2}\n";
  SUBCASE("whole lines") { write_file(path() / "metrics.jsonl", kept + "{\"step\":2}\n{\"st"); }
  SUBCASE("half a line") { write_file(path() / "metrics.jsonl", kept + "{\"st"); }
  write_file(file.string() + ".draft-a1B2c3", "half");
  write_file(file.string() + ".backup", "mine");
  RunFolder folder(path(), /*resume=*/true);
  int adapters = 0;
  Recorder recorder(folder, run, [&](const Adapter&) { ++adapters; }, nullptr);
  CHECK(recorder.rewind(state.adapter).has_value());
  CHECK(adapters == 1);
  folder.add_metrics({{"step", 2}});
  CHECK(read_file(path() / "metrics.jsonl") == kept + "{\"step\":2}\n");
  CHECK_FALSE(std::filesystem::exists(file.string() + ".draft-a1B2c3"));
  CHECK(std::filesystem::exists(file.string() + ".backup"));
}

TEST_CASE_FIXTURE(TemporaryFolder, "a folder is kept from a second trainer, and from a new run") {
  const auto open = [&](bool resume) { const RunFolder folder(path() / "out", resume); };
  open(false);
  CHECK(std::filesystem::is_empty(path()));
  {
    RunFolder first(path() / "out", false);
    check_fails(Fault::mistake, "another trainer", [&] { open(true); });
    first.add_metrics({{"step", 1}});
  }
  check_fails(Fault::mistake, "--resume", [&] { open(false); });
  open(true);
  write_file(path() / "out/adapter_model.safetensors", "someone's work");
  check_fails(Fault::mistake, "no checkpoint", [&] { open(true); });
}

struct SmallModel {
  ModelLayers layers{
      4,
      {{{"m.0.attn.q_proj", 100, 4}, {"m.0.attn.o_proj", 4, 4}, {"m.0.mlp.o_proj", 4, 4}},
       {{"m.1.attn.q_proj", 100, 4}, {"m.1.attn.o_proj", 4, 4}, {"m.1.mlp.o_proj", 4, 4}}},
      {{"lm_head", 4, 10}}};

  Adapter start(const AdapterSettings& settings, std::uint64_t seed = 0) const {
    Adapter adapter = lay_out_adapter(settings, layers, 32);
    Bowl bowl;
    draw_first_values(adapter, five_examples(), bowl, seed);
    return adapter;
  }

  std::string targets(std::set<std::string> names) const {
    return recipe_of(start({.lora_targets = std::move(names)})).at("--lora-targets");
  }
};

bool is_zero(const Tensor& tensor) {
  return std::ranges::all_of(tensor.floats(), [](float value) { return value == 0; });
}

TEST_CASE_FIXTURE(SmallModel, "LoRA starts as in PEFT") {
  const Adapter adapter = start({});
  CHECK(adapter.ends.empty());
  const AdapterPart& block = adapter.blocks.at(1);
  CHECK(block.layout().low_ranks.at(0) == LowRank{"m.1.attn.q_proj", 100, 4, 8, 2});
  CHECK(is_zero(block.up(0)));
  const auto [least, most] = std::ranges::minmax(block.down(0).floats());
  CHECK((least >= -0.1F && least < -0.095F));
  CHECK((most <= 0.1F && most > 0.095F));
  CHECK(values_of(block.values()) == values_of(start({}).blocks[1].values()));
  CHECK(values_of(block.values()) != values_of(start({}, 1).blocks[1].values()));
}

TEST_CASE_FIXTURE(SmallModel, "targets are the ends of layers' names") {
  CHECK(targets({"o_proj"}) == "attn.o_proj,mlp.o_proj");
  CHECK(targets({"mlp.o_proj", "q_proj"}) == "attn.q_proj,mlp.o_proj");
  CHECK(targets({"m.1.mlp.o_proj"}) == "m.1.mlp.o_proj");
  check_fails(Fault::mistake, "did you mean q_proj?", [&] { targets({"o_proj", "qproj"}); });
  check_fails(Fault::mistake, "no layer 'proj'", [&] { targets({"proj"}); });
  check_fails(Fault::mistake, "lm_head is outside the blocks", [&] { targets({"lm_head"}); });
}

TEST_CASE_FIXTURE(SmallModel, "a prompt starts as tokens of the data, and deep ones as zeros") {
  CHECK(start({.method = Method::prompt}).blocks.at(0).empty());
  const Adapter deep = start({.method = Method::deep_prompt, .prompt_length = 5});
  CHECK(deep.ends.prompt().shape() == Shape{5, 4});
  for (const float value : deep.ends.values().floats()) CHECK((value >= 1 && value <= 9));
  CHECK(deep.blocks.at(1).prompt().shape() == Shape{5, 4});
  CHECK(is_zero(deep.blocks[1].values()));
  check_fails(Fault::mistake, "context of 32",
              [&] { start({.method = Method::prompt, .prompt_length = 31}); });
}

TEST_CASE_FIXTURE(SmallModel, "flags that contradict the first adapter are refused") {
  const AdapterSettings made{.lora_rank = 3, .lora_alpha = 7, .lora_targets = {"q_proj"}};
  Adapter adapter = start(made);
  check_adapter_fits(adapter, {}, layers, 32);
  check_adapter_fits(adapter, made, layers, 32);
  const auto check_refused = [&](const AdapterSettings& settings, std::string_view naming) {
    check_fails(Fault::mistake, naming, [&] { check_adapter_fits(adapter, settings, layers, 32); });
  };
  check_refused({.method = Method::prompt}, "--method lora, not prompt");
  check_refused({.lora_rank = 4}, "--lora-rank contradicts --adapter, where it is 3");
  check_refused({.lora_alpha = 6}, "--lora-alpha contradicts --adapter, where it is 7");
  check_refused({.lora_targets = {"o_proj"}}, "--lora-targets");
  adapter.ends = AdapterPart({.low_ranks = {{"lm_head", 4, 10, 2}}});
  check_refused({}, "LoRA on lm_head");
  adapter = start({.method = Method::deep_prompt});
  check_refused({.method = Method::deep_prompt, .prompt_length = 4}, "where it is 16");
}

}  // namespace
}  // namespace floret::test
