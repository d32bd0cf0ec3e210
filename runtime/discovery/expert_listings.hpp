#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/discovery/dht.hpp"
#include "runtime/experts/expert_uid.hpp"

namespace floret {

/// The start of a uid: nothing at all, a name, or a name and some coordinates.
using UidPrefix = ExpertUid;

/// What follows a prefix in some uids.
struct Listing {
  std::set<std::string> names;  ///< After the empty prefix.
  std::set<int> branches;       ///< Coordinates that make a longer prefix.
  std::set<int> experts;        ///< Those that make a whole uid.

  bool operator==(const Listing&) const = default;
};

std::map<UidPrefix, Listing> listings_of(const std::set<ExpertUid>& uids);

/// One node's listing, as the DHT holds it.
struct NodeListing {
  PeerId node{};
  std::uint64_t edition = 0;
  Listing listing;
};

std::string write_listing(const NodeListing& listing);
/// Nothing for one that is malformed, or of another protocol version.
std::optional<NodeListing> read_listing(std::string_view bytes);

/// Every node's listing of the prefix, as it is found, until `is_enough`. Some may be stale.
void search_listings(Dht& dht, const UidPrefix& prefix, std::function<bool(NodeListing)> is_enough,
                     std::function<void()> done);

/// How a node renews its listings in turn. They never change, so the more there are, the more
/// seldom each is renewed and the longer it lasts.
struct ListingPace {
  std::size_t per_period;
  Duration lifetime;

  static ListingPace of(std::size_t listings, Duration update_period, Duration record_lifetime);
};

/// What a node's record says of these uids, so that listings of any others can be told apart.
std::uint64_t edition_of(const std::set<ExpertUid>& uids);

/// Keeps a node's experts in the DHT, under each prefix of their uids.
class ExpertAnnouncements {
public:
  ExpertAnnouncements(const PeerId& node, const std::set<ExpertUid>& uids, Duration update_period,
                      Duration lifetime);

  /// Publishes everything, and calls back, on any thread, once others have stored it.
  void publish_all(Dht& dht, std::function<void()> stored);
  /// Called every update_period.
  void publish_due(Dht& dht);

private:
  struct Entry {
    std::string key;
    std::string value;
  };

  std::vector<Entry> entries_;
  ListingPace pace_{};
  std::size_t next_ = 0;
};

}  // namespace floret
