#include "runtime/discovery/expert_listings.hpp"

#include "runtime/base/count_down.hpp"
#include "runtime/base/hasher.hpp"
#include "runtime/base/rounding.hpp"
#include "runtime/base/version.hpp"
#include "runtime/wire/fields.hpp"

namespace floret {
namespace {

constexpr std::size_t usual_puts_per_period = 32;
// OpenDHT stores up to 64 KiB. Only thousands of names take more, and clients then ask the node.
constexpr std::size_t max_listing_bytes = 60'000;

std::string key_of(const UidPrefix& prefix) { return "floret/experts/" + to_string(prefix); }

bool is_name(std::string_view text) try {
  return text.size() <= ExpertUid::max_name &&
         ExpertUid::parse(fmt::format("{}.0", text)).name == text;
} catch (const Error&) {
  return false;
}

}  // namespace

std::map<UidPrefix, Listing> listings_of(const std::set<ExpertUid>& uids) {
  std::map<UidPrefix, Listing> listings;
  for (const auto& [name, coordinates] : uids) {
    listings[{}].names.insert(name);
    UidPrefix prefix{name};
    for (const int coordinate : coordinates) {
      Listing& listing = listings[prefix];
      prefix.coordinates.push_back(coordinate);
      (prefix.coordinates == coordinates ? listing.experts : listing.branches).insert(coordinate);
    }
  }
  return listings;
}

std::string write_listing(const NodeListing& listing) {
  const auto& [names, branches, experts] = listing.listing;
  fields::Builder out;
  const auto node = fields::write_key(out, listing.node);
  const auto texts = out.CreateVectorOfStrings(std::vector(names.begin(), names.end()));
  const auto longer = out.CreateVector(std::vector(branches.begin(), branches.end()));
  const auto whole = out.CreateVector(std::vector(experts.begin(), experts.end()));
  return fields::finish(out, fb::CreateExpertListing(out, protocol_version, node, listing.edition,
                                                     texts, longer, whole));
}

std::optional<NodeListing> read_listing(std::string_view bytes) {
  const std::string aligned(bytes);
  const auto* in = fields::verified<fb::ExpertListing>(aligned);
  if (in == nullptr || in->version() != protocol_version || in->node()->size() != PeerId().size() ||
      in->names()->size() + in->branches()->size() + in->experts()->size() >
          2 * max_experts_on_a_node) {
    return std::nullopt;
  }
  const auto is_coordinate = [](int number) {
    return 0 <= number && number <= ExpertUid::max_coordinate;
  };
  Listing listing{.branches = {in->branches()->begin(), in->branches()->end()},
                  .experts = {in->experts()->begin(), in->experts()->end()}};
  if (!std::ranges::all_of(listing.branches, is_coordinate) ||
      !std::ranges::all_of(listing.experts, is_coordinate)) {
    return std::nullopt;
  }
  for (const auto* name : *in->names()) {
    if (!is_name(name->string_view())) return std::nullopt;
    listing.names.insert(name->str());
  }
  return NodeListing{fields::read_key(in->node()), in->edition(), std::move(listing)};
}

void search_listings(Dht& dht, const UidPrefix& prefix, std::function<bool(NodeListing)> is_enough,
                     std::function<void()> done) {
  const auto on_value = [is_enough = std::move(is_enough)](std::string_view bytes) {
    auto listing = read_listing(bytes);
    return listing && is_enough(std::move(*listing));
  };
  dht.get_until(key_of(prefix), on_value, std::move(done));
}

ListingPace ListingPace::of(std::size_t listings, Duration update_period,
                            Duration record_lifetime) {
  // A round of n periods needs n lifetimes, and the DHT keeps nothing for longer than its limit.
  const auto most_periods = static_cast<std::size_t>(
      std::max<Duration::rep>(Dht::max_lifetime / std::max(record_lifetime, update_period), 1));
  const std::size_t periods =
      std::clamp<std::size_t>(divide_up(listings, usual_puts_per_period), 1, most_periods);
  return {divide_up(listings, periods), static_cast<Duration::rep>(periods) * record_lifetime};
}

std::uint64_t edition_of(const std::set<ExpertUid>& uids) {
  Hasher hasher;
  for (const ExpertUid& uid : uids) hasher.add(to_string(uid));
  return std::stoull(hasher.finish().substr(0, 16), nullptr, 16);
}

ExpertAnnouncements::ExpertAnnouncements(const PeerId& node, const std::set<ExpertUid>& uids,
                                         Duration update_period, Duration lifetime) {
  const std::uint64_t edition = edition_of(uids);
  for (const auto& [prefix, listing] : listings_of(uids)) {
    std::string value = write_listing({node, edition, listing});
    if (value.size() <= max_listing_bytes) entries_.push_back({key_of(prefix), std::move(value)});
  }
  pace_ = ListingPace::of(entries_.size(), update_period, lifetime);
}

void ExpertAnnouncements::publish_all(Dht& dht, std::function<void()> stored) {
  const auto one_stored = count_down(entries_.size() + 1, std::move(stored));
  for (const auto& [key, value] : entries_) dht.put_in_turn(key, value, pace_.lifetime, one_stored);
  one_stored();
}

void ExpertAnnouncements::publish_due(Dht& dht) {
  for (std::size_t i = 0; i < pace_.per_period; ++i) {
    const auto& [key, value] = entries_[next_++ % entries_.size()];
    dht.put_in_turn(key, value, pace_.lifetime, [] {});
  }
}

}  // namespace floret
