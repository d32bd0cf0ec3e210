#pragma once

#include <functional>
#include <stop_token>
#include <vector>

#include "runtime/discovery/dht.hpp"
#include "runtime/wire/record.hpp"

// Node records in the DHT. A record is a hint: its node may have died since it was written.
namespace floret {

/// By now every live member has answered, and a search is only waiting for dead ones.
constexpr Duration longest_search = std::chrono::seconds(2);

void publish_record(Dht& dht, const NodeRecord& record, const Identity& identity, Duration lifetime,
                    std::function<void()> done);

/// Every genuine record, as it is found. A node may have several.
void search_records(Dht& dht, std::function<void(NodeRecord)> found, std::function<void()> done);

/// The newest record of each node, in order of id. Takes longest_search at most.
std::vector<NodeRecord> read_records(Dht& dht, const std::stop_token& stop = {});

}  // namespace floret
