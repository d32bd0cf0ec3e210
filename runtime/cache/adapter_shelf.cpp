#include "runtime/cache/adapter_shelf.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/units.hpp"

namespace floret {

// Even a tiny part is charged this much, so that the budget also bounds their number.
constexpr std::uint64_t least_charge = 64U << 10U;

std::uint64_t AdapterShelf::Entry::charge() const { return std::max(part.bytes, least_charge); }

template <class Among>
std::uint64_t AdapterShelf::charge_of(Among among) const {
  std::uint64_t total = 0;
  for (const Entry& entry : entries_) total += among(entry) ? entry.charge() : 0;
  return total;
}

template <class Among>
void AdapterShelf::make_room(const Entry& fresh, std::uint64_t limit, Among among) {
  std::uint64_t total = charge_of(among) + fresh.charge();
  for (auto entry = entries_.begin(); entry != entries_.end() && total > limit;) {
    const bool is_kin = entry->label.owner == fresh.label.owner && entry->lineage == fresh.lineage;
    if (among(*entry) && entry->is_idle() && !is_kin) {
      total -= entry->charge();
      entry = entries_.erase(entry);
    } else {
      ++entry;
    }
  }
  if (total > limit) {
    fail(Fault::busy, "busy: adapters that are in use fill the node's adapter_cache_size ({})",
         format_size(budget_));
  }
}

void AdapterShelf::check_quota(std::uint64_t bytes) const {
  if (bytes > budget_ / 2) {
    refuse(
        "the adapter takes more than the {} that one client may have here; raise the node's "
        "adapter_cache_size ({}), or lower the rank",
        format_size(budget_ / 2), format_size(budget_));
  }
}

void AdapterShelf::put(const Label& label, std::uint64_t lineage, HeldPart part) {
  if (find(label)) return;
  const auto is_own = [&](const Entry& entry) { return entry.label.owner == label.owner; };
  const auto is_kin = [&](const Entry& entry) { return is_own(entry) && entry.lineage == lineage; };
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const bool is_replaced = is_kin(*entry) && entry->label.block == label.block;
    if (is_replaced) entry->lineage = ~lineage;  // If it is in use, it can give way later.
    entry = is_replaced && entry->is_idle() ? entries_.erase(entry) : std::next(entry);
  }
  Entry fresh{label, lineage, std::move(part)};
  check_quota(charge_of(is_kin) + fresh.charge());
  make_room(fresh, budget_ / 2, is_own);
  make_room(fresh, budget_, [](const Entry&) { return true; });
  entries_.push_back(std::move(fresh));
}

std::optional<HeldPart> AdapterShelf::find(const Label& label) {
  const auto entry = std::ranges::find(entries_, label, &Entry::label);
  if (entry == entries_.end()) return std::nullopt;
  entries_.splice(entries_.end(), entries_, entry);
  return entry->part;
}

}  // namespace floret
