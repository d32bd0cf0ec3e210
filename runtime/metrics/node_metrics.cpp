#include "runtime/metrics/node_metrics.hpp"

#include <prometheus/histogram.h>
#include <prometheus/text_serializer.h>

#include "runtime/base/text.hpp"

namespace floret {
namespace {

using prometheus::ClientMetric;
using Series = std::vector<ClientMetric>;

// In the order of their enumerations.
constexpr std::array<const char*, pool_kinds> pool_names{"inference", "forward", "backward",
                                                         "expert_forward", "expert_backward"};
constexpr std::array fault_names{"mistake", "busy", "gone", "internal"};

// Powers of two, which print exactly.
std::vector<double> doublings(double least, double most) {
  std::vector<double> bounds{least};
  while (bounds.back() < most) bounds.push_back(2 * bounds.back());
  return bounds;
}

/// It serves as a counter's sample or a gauge's.
ClientMetric sample(auto number) {
  const auto value = static_cast<double>(number);
  return {.counter = {value}, .gauge = {value}};
}

Series labelled(const char* label, std::span<const char* const> values, auto sample_at) {
  Series series;
  for (std::size_t i = 0; i < values.size(); ++i) {
    series.emplace_back(sample_at(i)).label = {{label, values[i]}};
  }
  return series;
}

ClientMetric describe(const NodeRecord& record) {
  ClientMetric info = sample(1);
  info.label = {{"version", record.version},
                {"address", to_string(record.endpoint.address)},
                {"model", record.model ? printable(record.model->name, 200) : ""},
                {"blocks", record.blocks.empty() ? "" : to_string(record.blocks)},
                {"weights", record.arithmetic.weights},
                {"device", record.arithmetic.device}};
  return info;
}

}  // namespace

struct NodeMetrics::Histograms {
  prometheus::Histogram tokens{doublings(1, 4096)};
  prometheus::Histogram wait{doublings(0x1p-13, 32)};
  prometheus::Histogram compute{doublings(0x1p-13, 32)};
};

NodeMetrics::NodeMetrics() : pools_(std::make_unique<std::array<Histograms, pool_kinds>>()) {}

NodeMetrics::~NodeMetrics() = default;

void NodeMetrics::note_waits(const Batch& batch, Time now) {
  Histograms& pool = pools_->at(static_cast<std::size_t>(batch.front().pool_kind()));
  for (const Task& task : batch) {
    pool.wait.Observe(to_seconds(std::max(now - task.submitted, Duration::zero())));
  }
}

void NodeMetrics::note_batch(PoolKind kind, int tokens, Duration computing, int onward) {
  if (tokens == 0) return;  // All were cancelled, failed, or came from the prefix cache.
  Histograms& pool = pools_->at(static_cast<std::size_t>(kind));
  tokens_.at(static_cast<std::size_t>(kind)) += tokens - onward;
  pool.tokens.Observe(tokens);
  pool.compute.Observe(to_seconds(computing));
}

std::string NodeMetrics::text(const NodeReadings& readings) const {
  const NodeInfo& info = readings.info;
  const auto by_pool = [](auto sample_at) { return labelled("pool", pool_names, sample_at); };
  const auto collect = [&](prometheus::Histogram Histograms::* which) {
    return by_pool([&](std::size_t i) { return (pools_->at(i).*which).Collect(); });
  };
  constexpr auto counter = prometheus::MetricType::Counter;
  constexpr auto gauge = prometheus::MetricType::Gauge;
  constexpr auto histogram = prometheus::MetricType::Histogram;

  std::vector<prometheus::MetricFamily> families;
  const auto add = [&](prometheus::MetricType type, const std::string& name, const char* help,
                       Series series) {
    families.push_back({"floret_" + name, help, type, std::move(series)});
  };
  add(gauge, "node_info", "What the node is and serves.", {describe(info.record)});
  add(gauge, "online", "1 while the node is online.",
      {sample(info.record.state == NodeState::online)});
  add(counter, "tokens_total", "Tokens computed, or rows for experts.",
      by_pool([&](std::size_t i) { return sample(tokens_.at(i).load()); }));
  add(counter, "reused_tokens_total", "Prompt tokens that came from the prefix cache.",
      {sample(info.reused_tokens)});
  add(gauge, "queued_tasks", "Tasks that wait for a device.",
      by_pool([&](std::size_t i) { return sample(readings.queued.at(i)); }));
  add(gauge, "sessions", "Open sessions, and forward and backward requests under way.",
      {sample(info.sessions)});
  add(gauge, "cache_size_bytes", "The KV cache's budget.", {sample(info.cache_size)});
  add(gauge, "cache_free_bytes", "What no session has claimed of the KV cache.",
      {sample(info.cache_free)});
  add(gauge, "cache_used_bytes", "The KV cache's memory, with the prefixes that it keeps.",
      {sample(info.cache_used)});
  add(histogram, "batch_tokens", "The size of each batch.", collect(&Histograms::tokens));
  add(histogram, "queue_wait_seconds", "How long each task waited for its device.",
      collect(&Histograms::wait));
  add(histogram, "compute_seconds", "How long each batch took.", collect(&Histograms::compute));
  add(counter, "errors_total", "Requests and sessions that failed.",
      labelled("fault", fault_names, [&](std::size_t i) { return sample(errors_.at(i).load()); }));
  add(counter, "actor_restarts_total", "Crashes of the node's actors, which it restarts.",
      {sample(crashes_.load())});
  add(counter, "node_starts_total", "Starts of the node, as counted in its state folder.",
      {sample(readings.starts)});
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace floret
