#include "runtime/placement/memory.hpp"

#include <algorithm>
#include <fstream>
#include <limits>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/cache/pages.hpp"
#include "runtime/experts/batch_size.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();
constexpr int default_cache_tokens = 8192;
// Floats for each token of a batch, in widths of the model: residuals, QKV and a gated MLP.
constexpr std::uint64_t scratch_widths = 20;

/// The number that follows `label` in a file, or that starts it.
std::optional<std::uint64_t> read_number(const fs::path& file, std::string_view label = {}) {
  std::ifstream in(file);
  for (std::string word; !label.empty() && in >> word && word != label;) {
  }
  std::uint64_t number = 0;
  return in >> number ? std::optional(number) : std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* reclaimable;  // Its name in memory.stat.
};

constexpr CgroupFiles cgroup_v2{"sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"};
constexpr CgroupFiles cgroup_v1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_inactive_file"};

std::uint64_t headroom(const fs::path& root, const CgroupFiles& files, fs::path group) {
  std::uint64_t least = unlimited;
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const auto limit = read_number(folder / files.limit)) {
      const std::uint64_t cached =
          read_number(folder / "memory.stat", files.reclaimable).value_or(0);
      const std::uint64_t used = std::max(read_number(folder / files.usage).value_or(0), cached);
      least = std::min(least, *limit - std::min(*limit, used - cached));
    }
    if (group.empty()) return least;
  }
}

std::uint64_t budget_of(const NodeConfig& config, std::uint64_t free) {
  return config.max_memory.value_or(memory_to_spare(free));
}

std::uint64_t cache_pages_for(const NodeConfig& config, const Footprint& model, int blocks) {
  if (config.kv_cache_size) return *config.kv_cache_size / model.page_bytes;
  return std::uint64_t{pages_for(default_cache_tokens)} * blocks;
}

}  // namespace

std::uint64_t free_memory(const fs::path& root) {
  const auto available_kib = read_number(root / "proc/meminfo", "MemAvailable:");
  std::uint64_t least = available_kib ? *available_kib * 1024 : unlimited;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_v2 = line.starts_with("0::");
    if (!is_v2 && line.find(":memory:") == std::string::npos) continue;
    const fs::path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    least = std::min(least, headroom(root, is_v2 ? cgroup_v2 : cgroup_v1, group.relative_path()));
  }
  return least;
}

std::uint64_t resident_memory() {
  return read_number("/proc/self/status", "VmRSS:").value_or(0) * 1024;
}

std::uint64_t memory_needed(const NodeConfig& config, const Footprint& model, int blocks) {
  const std::uint64_t scratch =
      scratch_widths * sizeof(float) * model.shape.hidden_size * config.max_batch_size;
  return blocks * model.block_bytes + cache_pages_for(config, model, blocks) * model.page_bytes +
         scratch;
}

std::uint64_t memory_needed(const NodeConfig& config, const ExpertSchema& schema,
                            std::uint64_t bytes_each) {
  constexpr std::uint64_t scratch_copies = 12;  // Of a batch, in a backward pass.
  return bytes_each * config.experts.size() +
         scratch_copies * row_bytes(schema) * most_rows(schema, config.max_batch_size);
}

MemoryPlan plan_memory(const NodeConfig& config, const Footprint& model, std::uint64_t free) {
  const auto cache_pages = [&](int blocks) { return cache_pages_for(config, model, blocks); };
  const auto need = [&](int blocks) { return memory_needed(config, model, blocks); };
  const std::uint64_t whole = budget_of(config, free);
  const std::uint64_t budget = whole - std::min(whole, model.expert_bytes);

  const auto asked = config.blocks ? config.blocks->size() : config.num_blocks;
  int blocks = asked.value_or(model.shape.num_blocks);
  if (blocks > model.shape.num_blocks) {
    refuse("num_blocks is {}, but the model has {} blocks", blocks, model.shape.num_blocks);
  }
  while (!asked && blocks > 1 && need(blocks) > budget) --blocks;
  const auto advice = [&](int count) {
    std::string text;
    for (const auto& [type, bytes] : model.smaller_blocks) {
      text += fmt::format("; with --weights {} they would take {}", name_of(type),
                          format_size(need(count) - count * (model.block_bytes - bytes)));
    }
    return text;
  };
  if (!asked && blocks < model.shape.num_blocks && need(blocks) <= budget) {
    log::info("{} of the {} blocks fit in {}; all would take {}{}", blocks, model.shape.num_blocks,
              format_size(budget), format_size(need(model.shape.num_blocks)),
              advice(model.shape.num_blocks));
  }
  if (need(blocks) > budget) {
    const std::string shortage = fmt::format(
        "{} of these blocks would take {} with cache and scratch, and {} is {}; lower the "
        "number of blocks, kv_cache_size or max_batch_size{}",
        blocks, format_size(need(blocks)),
        config.max_memory && model.expert_bytes == 0 ? "max_memory" : "the memory to spare",
        format_size(budget), advice(blocks));
    // Free memory is only an estimate, so it does not overrule the operator.
    if (config.max_memory || !asked) refuse("{}", shortage);
    log::warn("{}", shortage);
  }
  if (std::cmp_less(cache_pages(blocks), blocks)) {
    refuse("kv_cache_size must be at least {}: one page for each of {} blocks",
           format_size(blocks * model.page_bytes), blocks);
  }
  return {blocks, cache_pages(blocks)};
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
