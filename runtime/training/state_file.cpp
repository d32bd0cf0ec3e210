#include "runtime/training/state_file.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"
#include "runtime/checkpoint/checked_file.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;
using NamedTensors = std::map<std::string, Tensor>;
using Metadata = std::map<std::string, std::string>;

constexpr std::uint64_t format_version = 1;

NamedTensors tensors_of(const TrainingState& state) {
  NamedTensors tensors;
  const auto add = [&](std::string_view kind, const Adapter& adapter) {
    int index = 0;
    for (const Tensor& part : adapter.values()) tensors[fmt::format("{}.{}", kind, index++)] = part;
  };
  add("values", state.adapter);
  add("first_moment", state.first_moment);
  add("second_moment", state.second_moment);
  return tensors;
}

[[noreturn]] void refuse_damaged(const fs::path& file, std::string_view cause) {
  refuse(
      "{} is damaged ({}); restore it, or start again from the adapter with --adapter {} and "
      "another --out",
      file.string(), cause, file.parent_path().string());
}

CheckedFile read_contents(const fs::path& file) try {
  return CheckedFile::read(file, format_version);
} catch (const CheckedFile::Damaged& damage) {
  refuse_damaged(file, damage.what());
}

void check_same_run(const fs::path& file, Metadata& saved, const RunIdentity& run) {
  const auto differs = [&](const std::string& difference) {
    refuse("cannot resume from {}: {}; change that back, or use another --out", file.string(),
           difference);
  };
  if (saved["model"] != run.model_digest) differs("it was trained on another model");
  auto recipe = parse_json(saved["settings"], file.string()).get<Recipe>();
  // First the method, since the other flags' defaults follow it.
  std::vector<std::pair<std::string, std::string>> flags(run.recipe.begin(), run.recipe.end());
  std::ranges::stable_partition(flags, [](const auto& flag) { return flag.first == "--method"; });
  std::string changes;
  for (const auto& [flag, value] : flags) {
    if (recipe[flag] == value) continue;
    changes += fmt::format("{}{} was {} and is now {}", changes.empty() ? "" : ", ", flag,
                           printable(recipe[flag], 100), printable(value, 100));
    if (flag == "--method") break;
  }
  if (!changes.empty()) differs(changes);
  if (saved["data"] != run.data_digest) differs("--data had other examples");
  if (parse_integer(saved["total_steps"]) > run.total_steps) {
    differs(
        fmt::format("the run had {} steps and now has {}, but --steps and --epochs may only grow",
                    saved["total_steps"], run.total_steps));
  }
}

}  // namespace

void write_state(const fs::path& file, const TrainingState& state, const RunIdentity& run) {
  Metadata metadata{{"version", std::to_string(format_version)},
                    {"step", std::to_string(state.step)},
                    {"total_steps", std::to_string(run.total_steps)},
                    {"model", run.model_digest},
                    {"data", run.data_digest},
                    {"settings", nlohmann::json(run.recipe).dump()}};
  if (state.weights) metadata["weights"] = *state.weights;
  CheckedFile{tensors_of(state), std::move(metadata)}.write(file);
}

TrainingState read_state(const fs::path& file, const Adapter& layout, const RunIdentity& run) {
  CheckedFile contents = read_contents(file);
  auto& [tensors, metadata] = contents;
  check_same_run(file, metadata, run);

  TrainingState state{.adapter = layout.zeros(), .step = parse_integer(metadata["step"])};
  if (metadata.contains("weights")) state.weights = printable(metadata["weights"], 20);
  for (const auto& [name, tensor] : tensors_of(state)) {
    if (tensors[name].shape() != tensor.shape()) refuse_damaged(file, name + " has another size");
    std::ranges::copy(tensors[name].bytes(), tensor.bytes().begin());
  }
  return state;
}

}  // namespace floret
