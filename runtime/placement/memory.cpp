#include "runtime/placement/memory.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/cache/pages.hpp"
#include "runtime/experts/batch_size.hpp"

namespace floret {
namespace {

constexpr int default_cache_tokens = 8192;
// Floats for each token of a batch, in widths of the model: residuals, QKV and a gated MLP.
constexpr std::uint64_t scratch_widths = 20;

std::uint64_t budget_of(const NodeConfig& config, std::uint64_t free) {
  return config.max_memory.value_or(memory_to_spare(free));
}

std::uint64_t cache_pages_for(const NodeConfig& config, const Footprint& model, int blocks) {
  if (config.kv_cache_size) return *config.kv_cache_size / model.page_bytes;
  return std::uint64_t{pages_for(default_cache_tokens)} * blocks;
}

std::uint64_t scratch_bytes(const NodeConfig& config, const Footprint& model) {
  return scratch_widths * sizeof(float) * model.shape.hidden_size * config.max_batch_size;
}

std::uint64_t bytes_for(const NodeConfig& config, const Footprint& model,
                        const MemoryPlan::Share& share) {
  return share.blocks * model.block_bytes + share.cache_pages * model.page_bytes +
         scratch_bytes(config, model);
}

/// What each device may spend on blocks, cache and scratch.
std::vector<std::uint64_t> budgets_of(const NodeConfig& config, const Footprint& model,
                                      std::span<const DeviceMemory> devices) {
  const auto own_part = [&](std::uint64_t bytes, DeviceName device) {
    return bytes / std::ranges::count(devices, device, &DeviceMemory::device);
  };
  std::uint64_t all_free = 0;
  for (const auto& [device, free] : devices) all_free += own_part(free, device);
  std::vector<std::uint64_t> budgets;
  for (const auto& [device, free] : devices) {
    std::uint64_t whole = budget_of(config, free);
    if (device.is_cpu()) {
      whole -= std::min(whole, model.expert_bytes);
    } else if (config.max_memory) {
      const double part = static_cast<double>(whole) / static_cast<double>(all_free);
      whole = whole < all_free ? std::llround(part * static_cast<double>(free)) : free;
    }
    budgets.push_back(own_part(whole, device));
  }
  return budgets;
}

/// Some number of blocks, on the devices where they fit best.
class Fitting {
public:
  Fitting(const NodeConfig& config, const Footprint& model, std::span<const DeviceMemory> devices)
      : config_(config),
        model_(model),
        devices_(devices),
        budgets_(budgets_of(config, model, devices)) {}

  /// Each block goes to the device that then has the most room for each of its blocks.
  MemoryPlan share_out(int blocks) const {
    MemoryPlan plan{std::vector<MemoryPlan::Share>(devices_.size())};
    const auto room_for_each = [&](std::size_t i) {
      const std::uint64_t scratch = std::min(budgets_[i], scratch_bytes(config_, model_));
      return (budgets_[i] - scratch) / (plan.shares[i].blocks + 1);
    };
    for (int block = 0; block < blocks; ++block) {
      std::size_t best = 0;
      for (std::size_t i = 1; i < devices_.size(); ++i) {
        if (room_for_each(i) > room_for_each(best)) best = i;
      }
      ++plan.shares[best].blocks;
    }
    for (MemoryPlan::Share& share : plan.shares) {
      share.cache_pages = cache_pages_for(config_, model_, blocks) * share.blocks / blocks;
    }
    return plan;
  }

  /// The first device that has no room for its share.
  std::optional<std::size_t> overfull(const MemoryPlan& plan) const {
    for (std::size_t i = 0; i < devices_.size(); ++i) {
      if (need(plan.shares[i]) > budgets_[i]) return i;
    }
    return std::nullopt;
  }

  /// A GPU has no swap, and its weights and pages are all taken at the start.
  bool is_hopeless(const MemoryPlan& plan, std::size_t index) const {
    const auto& [device, free] = devices_[index];
    return !device.is_cpu() && need(plan.shares[index]) > free + scratch_bytes(config_, model_);
  }

  std::string describe_shortage(const MemoryPlan& plan, std::size_t index) const {
    const MemoryPlan::Share& share = plan.shares[index];
    const DeviceName device = devices_[index].device;
    std::string budget =
        budgets_[index] == config_.max_memory ? "max_memory" : "the memory to spare";
    if (!device.is_cpu()) budget += " on " + to_string(device);
    return fmt::format(
        "{} of these blocks would take {} with cache and scratch, and {} is {}; lower the "
        "number of blocks, kv_cache_size or max_batch_size{}",
        share.blocks, format_size(need(share)), budget, format_size(budgets_[index]),
        advice(need(share), share.blocks));
  }

  std::string describe_part(int blocks) const {
    const int all = model_.shape.num_blocks;
    std::uint64_t bytes = 0;
    for (const MemoryPlan::Share& share : share_out(all).shares) bytes += need(share);
    return fmt::format("{} of the {} blocks fit in {}; all would take {}{}", blocks, all,
                       format_size(std::reduce(budgets_.begin(), budgets_.end())),
                       format_size(bytes), advice(bytes, all));
  }

private:
  std::uint64_t need(const MemoryPlan::Share& share) const {
    return share.blocks == 0 ? 0 : bytes_for(config_, model_, share);
  }

  std::string advice(std::uint64_t needed, int blocks) const {
    std::string text;
    for (const auto& [type, bytes] : model_.smaller_blocks) {
      text += fmt::format("; with --weights {} they would take {}", name_of(type),
                          format_size(needed - blocks * (model_.block_bytes - bytes)));
    }
    return text;
  }

  const NodeConfig& config_;
  const Footprint& model_;
  std::span<const DeviceMemory> devices_;
  std::vector<std::uint64_t> budgets_;
};

}  // namespace

std::uint64_t memory_needed(const NodeConfig& config, const Footprint& model, int blocks) {
  return bytes_for(config, model, {blocks, cache_pages_for(config, model, blocks)});
}

std::uint64_t memory_needed(const NodeConfig& config, const ExpertSchema& schema,
                            std::uint64_t bytes_each) {
  constexpr std::uint64_t scratch_copies = 12;  // Of a batch, in a backward pass.
  return bytes_each * config.experts.size() +
         scratch_copies * row_bytes(schema) * most_rows(schema, config.max_batch_size);
}

int MemoryPlan::blocks() const {
  return std::transform_reduce(shares.begin(), shares.end(), 0, std::plus(),
                               [](const Share& share) { return share.blocks; });
}

float MemoryPlan::speed(const std::function<float(int)>& speed_of) const {
  float seconds = 0;
  for (int device = 0; device < std::ssize(shares); ++device) {
    if (shares[device].blocks == 0) continue;
    const float blocks_per_second = speed_of(device);
    if (blocks_per_second == 0) return 0;
    seconds += static_cast<float>(shares[device].blocks) / blocks_per_second;
  }
  return static_cast<float>(blocks()) / seconds;
}

std::uint64_t MemoryPlan::cache_pages() const {
  return std::transform_reduce(shares.begin(), shares.end(), std::uint64_t{0}, std::plus(),
                               [](const Share& share) { return share.cache_pages; });
}

MemoryPlan plan_memory(const NodeConfig& config, const Footprint& model,
                       std::span<const DeviceMemory> devices) {
  const auto asked = config.blocks ? config.blocks->size() : config.num_blocks;
  int blocks = asked.value_or(model.shape.num_blocks);
  if (blocks > model.shape.num_blocks) {
    refuse("num_blocks is {}, but the model has {} blocks", blocks, model.shape.num_blocks);
  }
  const Fitting fitting(config, model, devices);
  while (!asked && blocks > 1 && fitting.overfull(fitting.share_out(blocks))) --blocks;
  MemoryPlan plan = fitting.share_out(blocks);
  if (const auto overfull = fitting.overfull(plan)) {
    const std::string shortage = fitting.describe_shortage(plan, *overfull);
    // Free memory is only an estimate, so it does not overrule the operator.
    if (config.max_memory || !asked || fitting.is_hopeless(plan, *overfull)) refuse("{}", shortage);
    log::warn("{}", shortage);
  } else if (!asked && blocks < model.shape.num_blocks) {
    log::info("{}", fitting.describe_part(blocks));
  }
  if (std::cmp_less(cache_pages_for(config, model, blocks), blocks)) {
    refuse("kv_cache_size must be at least {}: one page for each of {} blocks",
           format_size(blocks * model.page_bytes), blocks);
  }
  return plan;
}

void check_expert_memory(const NodeConfig& config, std::uint64_t bytes, std::uint64_t free) {
  const std::uint64_t budget = budget_of(config, free);
  if (bytes <= budget) return;
  refuse(
      "{} experts would take {} with optimizers and scratch, and {} is {}; lower num_experts or "
      "their size",
      config.experts.size(), format_size(bytes),
      config.max_memory ? "max_memory" : "the memory to spare", format_size(budget));
}

}  // namespace floret
