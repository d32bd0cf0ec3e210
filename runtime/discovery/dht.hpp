#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "runtime/base/units.hpp"
#include "runtime/net/address.hpp"
#include "runtime/net/keys.hpp"

namespace floret {

/// The swarm's table of expiring values. Any thread may call; callbacks come on the table's own
/// thread, and must neither block nor call back in.
class Dht {
public:
  static constexpr std::chrono::seconds max_lifetime{3600};

  /// A node stores a share of the table, at `address`. A client gives none, and only reads.
  Dht(const SwarmKey& swarm, const PeerId& self, const std::optional<Address>& address);
  ~Dht();

  std::uint16_t port() const;
  /// Greets whoever is there. May block while a host name resolves.
  void meet(const Address& address);
  /// Whether some other member has been heard from since then.
  bool heard_since(Time time) const;

  /// Those who store the value count its lifetime, in whole seconds, on their own clocks.
  void put(const std::string& key, const std::string& value, Duration lifetime,
           std::function<void()> done);
  /// For values that come by the thousand: a few are put at a time, and `put` overtakes the rest.
  void put_in_turn(std::string key, std::string value, Duration lifetime,
                   std::function<void()> done);
  /// Values come as they are found. `done` may wait for seconds on members that have died.
  void get(const std::string& key, std::function<void(std::string_view)> found,
           std::function<void()> done);
  /// The same, but it is done as soon as `is_enough` says so.
  void get_until(const std::string& key, std::function<bool(std::string_view)> is_enough,
                 std::function<void()> done);

private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace floret
