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

/// Every genuine record, as it is found. A node may have several. One of another protocol is
/// named in the log, and says the same when it is asked.
void search_records(Dht& dht, const std::function<void(NodeRecord)>& found,
                    std::function<void()> done);

/// The newest record of each node of this protocol, in order of id. Takes longest_search at most.
std::vector<NodeRecord> read_records(Dht& dht, const std::stop_token& stop = {});

}  // namespace floret
