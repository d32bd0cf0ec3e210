#include "runtime/cluster/messages.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/version.hpp"
#include "runtime/model/model_card.hpp"

namespace floret {

// Inline, so that the JSON library finds the conversions beside their types.
inline namespace {

constexpr std::array<std::string_view, 3> kind_names{"peer", "blocks", "experts"};
constexpr std::array<std::string_view, 4> condition_names{"starting", "ready", "stopping",
                                                          "failed"};

// The library's macro would take a later release's value for the first one.
std::ptrdiff_t place_among(std::span<const std::string_view> names, const nlohmann::json& value) {
  const auto name = value.get<std::string>();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    fail(Fault::internal, "Floret {} does not know a node that is '{}'; upgrade it",
         release_version(), printable(name, 40));
  }
  return found - names.begin();
}

void to_json(nlohmann::json& value, NodeKind kind) { value = name_of(kind); }
void to_json(nlohmann::json& value, Condition condition) { value = name_of(condition); }

void from_json(const nlohmann::json& value, NodeKind& kind) {
  kind = static_cast<NodeKind>(place_among(kind_names, value));
}

void from_json(const nlohmann::json& value, Condition& condition) {
  condition = static_cast<Condition>(place_among(condition_names, value));
}

}  // namespace

// NOLINTBEGIN: the library's macros
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(BlockRange, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NodeOrder, kind, service, blocks, config, memory,
                                                serial, peers, created, gpus)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NodeProgress, ready, loaded_blocks, digest, weights,
                                                last_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(NodeReport, order, condition, progress, address,
                                                metrics, restarts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(AgentReport, protocol, version, instance, cores,
                                                devices, memory_free, memory_used, memory_alone,
                                                gpu_memory, last_error, nodes, failed_stops)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(MemoryCost, fixed, per_block)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Survey, digest, num_blocks, at_rest, busy, full,
                                                blocks_per_second, head_in_blocks, has_checkpoints,
                                                gpus)
// NOLINTEND

inline namespace {

using nlohmann::json;

constexpr std::size_t longest_text = 1000;

void check_protocol(const json& report) {
  if (report.value("protocol", 0) == protocol_version) return;
  fail(Fault::internal,
       "it runs Floret {} (protocol {}), and this is {} (protocol {}); install the same on both",
       printable(report.value("version", "?"), 40), report.value("protocol", 0), release_version(),
       protocol_version);
}

void vet(NodeOrder& order) {
  const auto [begin, end] = order.blocks;
  if (begin < 0 || end < begin || end > max_model_depth) {
    fail(Fault::internal, "no model has blocks {}", to_string(order.blocks));
  }
}

void vet(NodeReport& node) {
  vet(node.order);
  for (std::string* text : {&node.address, &node.metrics, &node.progress.last_error}) {
    *text = printable(*text, longest_text);
  }
}

void vet(AgentReport& report) {
  for (NodeReport& node : report.nodes) vet(node);
  for (std::string& device : report.devices) device = printable(device, 40);
  report.version = printable(report.version, 40);
  report.last_error = printable(report.last_error, longest_text);
}

void vet(const Survey& survey) {
  if (survey.num_blocks < 1 || survey.num_blocks > max_model_depth ||
      survey.blocks_per_second <= 0) {
    fail(Fault::internal, "a survey of {} blocks, at {} a second, makes no sense",
         survey.num_blocks, survey.blocks_per_second);
  }
}

}  // namespace

std::string_view name_of(NodeKind kind) { return kind_names.at(static_cast<std::size_t>(kind)); }

std::string_view name_of(Condition condition) {
  return condition_names.at(static_cast<std::size_t>(condition));
}

std::string NodeOrder::name() const { return fmt::format("{}-{}", name_of(kind), serial); }

std::uint64_t NodeOrder::memory_on(const Gpus& others) const {
  const bool overlap = std::ranges::find_first_of(gpus, others) != gpus.end();
  return overlap || gpus == others ? memory : 0;
}

template <class Message>
std::string to_text(const Message& message) {
  return json(message).dump(-1, ' ', false, json::error_handler_t::replace);
}

template <class Message>
Message from_text(std::string_view text) try {
  const json fields = parse_json(text, "the message");
  if constexpr (std::is_same_v<Message, AgentReport>) check_protocol(fields);
  auto message = fields.get<Message>();
  vet(message);
  return message;
} catch (const json::exception& error) {
  fail(Fault::internal, "the message makes no sense: {}", printable(error.what(), 200));
}

template std::string to_text(const NodeOrder&);
template std::string to_text(const AgentReport&);
template std::string to_text(const Survey&);
template NodeOrder from_text(std::string_view);
template AgentReport from_text(std::string_view);
template Survey from_text(std::string_view);

}  // namespace floret
