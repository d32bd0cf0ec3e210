#include "runtime/discovery/directory.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "runtime/base/guarded.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/version.hpp"
#include "runtime/wire/announcement.hpp"

namespace floret {
namespace {

using Found = std::function<void(NodeRecord)>;

const char* const nodes_key = "floret/nodes";
constexpr std::size_t max_named_mismatches = 1024;

// The log is the process's, and so is the memory of what it has been told.
void warn_once(const Announcement& other) {
  static Guarded<std::set<PeerId>> named;
  const NodeRecord& record = other.record;
  if (const auto ids = named.lock();
      ids->size() >= max_named_mismatches || !ids->insert(record.endpoint.id).second) {
    return;
  }
  log::warn(
      "the node at {} runs Floret {} (protocol {}), and this is {} (protocol {}); upgrade the "
      "older",
      to_string(record.endpoint.address), record.version, other.protocol, release_version(),
      protocol_version);
}

void search_by_protocol(Dht& dht, Found ours, Found others, std::function<void()> done) {
  const auto on_value = [ours = std::move(ours),
                         others = std::move(others)](std::string_view bytes) {
    if (auto record = verify_record(bytes)) {
      ours(std::move(*record));
    } else if (auto other = verify_announcement(bytes)) {
      warn_once(*other);
      others(std::move(other->record));
    }
  };
  dht.get(nodes_key, on_value, std::move(done));
}

}  // namespace

void publish_record(Dht& dht, const NodeRecord& record, const Identity& identity, Duration lifetime,
                    std::function<void()> done) {
  dht.put(nodes_key, sign_record(record, identity), lifetime, std::move(done));
}

void search_records(Dht& dht, const Found& found, std::function<void()> done) {
  search_by_protocol(dht, found, found, std::move(done));
}

std::vector<NodeRecord> read_records(Dht& dht, const std::stop_token& stop) {
  struct Search {
    std::mutex mutex;
    std::condition_variable_any changed;
    std::map<PeerId, NodeRecord> newest;
    bool done = false;
  };
  const auto search = std::make_shared<Search>();
  search_by_protocol(
      dht,
      [search](NodeRecord record) {
        const std::lock_guard lock(search->mutex);
        NodeRecord& known = search->newest[record.endpoint.id];
        if (record.sequence >= known.sequence) known = std::move(record);
      },
      [](const NodeRecord&) {},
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
