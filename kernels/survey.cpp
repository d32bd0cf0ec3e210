#include "kernels/survey.hpp"

#include "kernels/device.hpp"
#include "kernels/experts/expert.hpp"
#include "kernels/gpus.hpp"
#include "runtime/config/device_choice.hpp"
#include "runtime/experts/expert_store.hpp"
#include "runtime/scheduling/pacer.hpp"

namespace floret {
namespace {

// Fewer would stay in the processor's cache, and run faster than a node's do.
constexpr std::uint64_t bytes_to_measure_on = 256U << 20U;

double bytes_per_weight(WeightType type) {
  if (const auto element = element_of(type)) return static_cast<double>(size_of(*element));
  return type == WeightType::int8 ? 1 : 0.6;  // Part of an int4 head stays int8.
}

float speed_of(const Model& model, const SpeedCache& cache) {
  if (const auto known = cache.load()) return *known;
  // Others may have left little of a GPU.
  const std::uint64_t free = free_memory_of({&model.options(), 1}).front().free;
  const std::uint64_t bytes = std::min(bytes_to_measure_on, free / 2 + 1);
  Device::Weights blocks;
  while (std::ssize(blocks) < model.shape().num_blocks &&
         blocks.size() * model.block_bytes() < bytes) {
    blocks.push_back(model.load_block(static_cast<int>(blocks.size())));
  }
  const float speed = measure_speed(model, blocks);
  cache.save(speed);
  return speed;
}

/// A client reads the head as fast as this machine's processor reads a block, whatever a node uses.
double seconds_for_head(const std::shared_ptr<const Checkpoint>& checkpoint, const ModelCard& card,
                        const NodeConfig& config) {
  const Model model(checkpoint,
                    {.weights = config.compute.weights, .threads = config.compute.threads});
  const ModelShape& shape = model.shape();
  const double bytes = bytes_per_weight(model.weight_type()) * shape.vocab_size * shape.hidden_size;
  return bytes / static_cast<double>(model.block_bytes_per_token()) /
         speed_of(model, speed_cache_of(model, card, config));
}

MemoryCost cost_of(const NodeConfig& config, const Footprint& footprint, std::size_t devices) {
  const std::uint64_t fixed = memory_needed(config, footprint, 0);
  const std::uint64_t per_block = memory_needed(config, footprint, 1) - fixed;
  const auto scratch = memory_needed({.max_batch_size = config.max_batch_size}, footprint, 0);
  // Each further device has scratch of its own, and may leave a block's room unused.
  return {fixed + (devices - 1) * (scratch + per_block), per_block};
}

bool has_checkpoints(const ExpertConfig& experts) {
  if (!experts.checkpoint_dir) return false;
  const std::set<ExpertUid> saved = saved_uids(*experts.checkpoint_dir);
  return std::ranges::any_of(experts.settled(saved),
                             [&](const ExpertUid& uid) { return saved.contains(uid); });
}

Survey survey_experts(const NodeConfig& config) {
  const ExpertFactory factory(config.experts.options, config.compute.threads);
  const MemoryCost full{.fixed = memory_needed(config, factory.schema(), factory.bytes_each())};
  return {.at_rest = {.fixed = factory.bytes_each() * config.experts.size()},
          .busy = full,
          .full = full,
          .has_checkpoints = has_checkpoints(config.experts)};
}

}  // namespace

std::vector<ComputeOptions> usable_devices(const NodeConfig& config) {
  std::vector<ComputeOptions> devices = choose_devices(config, count_gpus);
  for (const ComputeOptions& options : devices) check_usable(options.device);
  return devices;
}

std::vector<DeviceMemory> free_memory_of(std::span<const ComputeOptions> devices) {
  const std::uint64_t in_machine = free_memory();
  std::vector<DeviceMemory> memory;
  for (const ComputeOptions& options : devices) {
    const DeviceName device = options.device;
    memory.push_back({device, device.is_cpu() ? in_machine : free_gpu_memory(device)});
  }
  return memory;
}

Footprint footprint_of(const Model& model, const std::shared_ptr<const Checkpoint>& checkpoint,
                       std::uint64_t expert_bytes) {
  Footprint footprint{model.shape(), model.block_bytes(), model.page_bytes(), {}, expert_bytes};
  for (const WeightType type : {WeightType::int8, WeightType::int4}) {
    const std::size_t bytes = Model(checkpoint, {type}).block_bytes();
    if (bytes < model.block_bytes()) footprint.smaller_blocks.emplace_back(type, bytes);
  }
  return footprint;
}

// Which GPUs a node uses, or how many, makes it no worse a stand-in for another.
Arithmetic arithmetic_of(const Model& model, const NodeConfig& config) {
  const bool is_tuned = model.options().kernels == Kernels::tuned;
  return {.weights = std::string(name_of(model.weight_type())),
          .cache = std::string(name_of(model.cache_type())),
          .device = model.options().device.is_cpu() ? "cpu" : "cuda",
          .kernels = is_tuned ? "tuned-" + instruction_set() : "libtorch",
          .wire = std::string(name_of(config.compression))};
}

SpeedCache speed_cache_of(const Model& model, const ModelCard& card, const NodeConfig& config) {
  Arithmetic arithmetic = arithmetic_of(model, config);
  arithmetic.device = to_string(model.options().device);
  return {card, arithmetic, model.options().threads};
}

Survey take_survey(const NodeConfig& config, const std::stop_token& stop) {
  const std::vector<ComputeOptions> devices = usable_devices(config);
  if (config.model.empty()) return survey_experts(config);
  const auto checkpoint = std::make_shared<const Checkpoint>(
      Repository::open(config.model, stop, {.max_disk = config.max_disk}));
  const std::vector<DeviceMemory> memory = free_memory_of(devices);
  const auto roomiest = std::ranges::max_element(memory, {}, &DeviceMemory::free);
  const Model model(checkpoint, devices[roomiest - memory.begin()]);
  const ModelShape& shape = model.shape();
  const ModelCard card = describe_model(*checkpoint, shape);
  const Footprint footprint{shape, model.block_bytes(), model.page_bytes()};
  NodeConfig in_slices = config;
  in_slices.max_batch_size = std::min(config.max_batch_size, Pacer::full_slice);
  Gpus gpus;
  for (const ComputeOptions& options : devices) {
    if (!options.device.is_cpu()) gpus.push_back(options.device.index);
  }
  const float speed = speed_of(model, speed_cache_of(model, card, config));
  return {.digest = card.digest,
          .num_blocks = shape.num_blocks,
          .at_rest = {.per_block = model.block_bytes()},
          .busy = cost_of(in_slices, footprint, devices.size()),
          .full = cost_of(config, footprint, devices.size()),
          .blocks_per_second = speed,
          .head_in_blocks = seconds_for_head(checkpoint, card, config) * speed,
          .gpus = gpus};
}

}  // namespace floret
