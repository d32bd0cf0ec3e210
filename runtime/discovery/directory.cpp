#include "runtime/discovery/directory.hpp"

#include <condition_variable>
#include <map>
#include <mutex>

namespace floret {
namespace {

const char* const nodes_key = "floret/nodes";

}  // namespace

void publish_record(Dht& dht, const NodeRecord& record, const Identity& identity, Duration lifetime,
                    std::function<void()> done) {
  dht.put(nodes_key, sign_record(record, identity), lifetime, std::move(done));
}

void search_records(Dht& dht, std::function<void(NodeRecord)> found, std::function<void()> done) {
  const auto on_value = [found = std::move(found)](std::string_view bytes) {
    if (auto record = verify_record(bytes)) found(std::move(*record));
  };
  dht.get(nodes_key, on_value, std::move(done));
}

std::vector<NodeRecord> read_records(Dht& dht, const std::stop_token& stop) {
  struct Search {
    std::mutex mutex;
    std::condition_variable_any changed;
    std::map<PeerId, NodeRecord> newest;
    bool done = false;
  };
  const auto search = std::make_shared<Search>();
  search_records(
      dht,
      [search](NodeRecord record) {
        const std::lock_guard lock(search->mutex);
        NodeRecord& known = search->newest[record.endpoint.id];
        if (record.sequence >= known.sequence) known = std::move(record);
      },
      [search] {
        const std::lock_guard lock(search->mutex);
        search->done = true;
        search->changed.notify_all();
      });
  std::unique_lock lock(search->mutex);
  search->changed.wait_for(lock, stop, longest_search, [&] { return search->done; });
  std::vector<NodeRecord> records;
  for (const auto& [id, record] : search->newest) records.push_back(record);
  return records;
}

}  // namespace floret
