#include <climits>
#include <cmath>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/config/node_config.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;
using Config = NodeConfig;
using Text = const std::string&;
using enum ConfigKey::Kind;

double parse_positive(Text text) {
  const double number = parse_number(text);
  if (!std::isfinite(number) || number <= 0) refuse("{} is not a positive number", text);
  return number;
}

Optimizer parse_optimizer(Text text) {
  if (text == "adam") return Optimizer::adam;
  if (text == "sgd") return Optimizer::sgd;
  if (text == "none") return Optimizer::none;
  refuse("'{}' is not one of adam, sgd and none", text);
}

void add_uids(Config& config, Text text) {
  for (const std::string_view uid : split(text, ", "))
    config.experts.uids.insert(ExpertUid::parse(uid));
}

void set_checkpoint_period(Config& config, Text text) {
  config.experts.checkpoint_period = parse_duration(text);
  if (config.experts.checkpoint_period < 1ms) refuse("{} is less than 1ms", text);
}

constexpr auto keys = std::to_array<ConfigKey>({
    {"num_experts", "N", "Host this many experts (default: all of the pattern)",
     [](Config& c, Text v) { c.experts.count = parse_within(v, 1, max_experts_on_a_node); }},
    {"expert_pattern", "PATTERN", "Draw their uids from a grid, such as ffn.[0:32].[0:32]",
     [](Config& c, Text v) { c.experts.pattern = UidPattern::parse(v); }},
    {"expert_uids", "UID,UID", "Or host exactly these; may repeat", add_uids, list},
    {"expert_type", "TYPE", "ffn, transformer or nop (default: ffn)",
     [](Config& c, Text v) { c.experts.options.type = v; }},
    {"hidden_dim", "N", "Their width (default: 1024)",
     [](Config& c, Text v) { c.experts.options.hidden_dim = parse_within(v, 1, 1 << 16); }},
    {"sequence_length", "N", "Of a transformer's rows (default: 128)",
     [](Config& c, Text v) { c.experts.options.sequence_length = parse_within(v, 1, 1 << 16); }},
    {"custom_module_path", "FILE", "A module exported from PyTorch, instead of a type",
     [](Config& c, Text v) { c.experts.options.custom_module_path = v; }, path},
    {"expert_seed", "S", "With its uid, decides an expert's first weights (default: 0)",
     [](Config& c, Text v) {
       c.experts.options.seed = static_cast<std::uint64_t>(parse_integer(v));
     }},
    {"optimizer", "NAME", "adam, sgd or none (default: adam)",
     [](Config& c, Text v) { c.experts.options.optimizer = parse_optimizer(v); }},
    {"lr", "X", "The learning rate (default: 0.001, or 0.01 for sgd)",
     [](Config& c, Text v) { c.experts.options.lr = parse_positive(v); }},
    {"num_warmup_steps", "N", "Over which the rate rises from 0 (default: 0)",
     [](Config& c, Text v) { c.experts.options.num_warmup_steps = parse_within(v, 0, INT_MAX); }},
    {"num_total_steps", "N", "By which it has fallen to 0 (default: it does not fall)",
     [](Config& c, Text v) { c.experts.options.num_total_steps = parse_within(v, 1, INT_MAX); }},
    {"clip_grad_norm", "X", "The largest norm of an expert's gradient (default: any)",
     [](Config& c, Text v) { c.experts.options.clip_grad_norm = parse_positive(v); }},
    {"checkpoint_dir", "DIR", "Saves the experts here, and restores them on start",
     [](Config& c, Text v) { c.experts.checkpoint_dir = v; }, path},
    {"checkpoint_period", "TIME", "Between saves of one that has learnt (default: 1m)",
     set_checkpoint_period},
});

}  // namespace

std::span<const ConfigKey> expert_keys() { return keys; }

}  // namespace floret
