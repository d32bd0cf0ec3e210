#include "runtime/overview/overview_json.hpp"

#include <nlohmann/json.hpp>

namespace floret {
namespace {

using Json = nlohmann::ordered_json;
using Describe = Json (*)(const Overview::Node&);

Json for_status(const Overview::Node& node) {
  const NodeInfo& info = node.info;
  const NodeRecord& record = info.record;
  const std::optional<double> progress = node.progress();
  return {{"address", to_string(record.endpoint.address)},
          {"name", info.name},
          {"blocks", {record.blocks.begin, record.blocks.end}},
          {"state", node.state()},
          {"progress", progress ? Json(*progress) : Json()},
          {"weights", record.arithmetic.weights},
          {"device", record.arithmetic.device},
          {"version", record.version},
          {"cache_free", info.cache_free},
          {"cache_size", info.cache_size},
          {"cache_used", info.cache_used},
          {"reused_tokens", info.reused_tokens},
          {"sessions", info.sessions},
          {"queued", info.queued},
          {"last_error", info.last_error.empty() ? Json() : Json(info.last_error)}};
}

Json for_page(const Overview::Node& node) {
  const NodeInfo& info = node.info;
  Json fields = for_status(node);
  fields["blocks_per_second"] = info.record.blocks_per_second;
  fields["round_trip_ms"] = 1000 * to_seconds(node.round_trip);
  fields["experts"] = info.record.experts;
  fields["expert_type"] = info.expert_schema ? Json(info.expert_schema->type) : Json();
  fields["silence"] = node.silence ? Json(*node.silence) : Json();
  return fields;
}

Json list_nodes(std::span<const Overview::Node> nodes, Describe describe) {
  Json list = Json::array();
  for (const Overview::Node& node : nodes) list.push_back(describe(node));
  return list;
}

Json list_models(const Overview& overview, Describe describe) {
  Json list = Json::array();
  for (const Overview::Model& model : overview.models) {
    list.push_back({{"name", model.card.name},
                    {"revision", model.card.revision},
                    {"digest", model.card.digest},
                    {"num_blocks", model.card.num_blocks},
                    {"coverage", model.coverage()},
                    {"nodes", list_nodes(model.nodes, describe)}});
  }
  return list;
}

}  // namespace

Json models_as_json(const Overview& overview) { return list_models(overview, for_status); }

Json others_as_json(const Overview& overview) { return list_nodes(overview.others, for_status); }

std::string overview_for_page(const Overview& overview) {
  const Json all{{"models", list_models(overview, for_page)},
                 {"others", list_nodes(overview.others, for_page)}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace floret
