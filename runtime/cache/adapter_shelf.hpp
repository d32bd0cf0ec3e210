#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "runtime/cache/pages.hpp"
#include "runtime/net/keys.hpp"

namespace floret {

/// One block's part of an adapter, ready for the kernels.
struct HeldPart {
  std::shared_ptr<const PackedAdapter> packed;
  std::int64_t values = 0;  ///< As many as its gradient has.
  std::uint64_t bytes = 0;
};

/// The parts that clients have sent, by content. Each is found only by the peer that sent it.
/// The least recently used give way, but never one that a session or a request still holds.
class AdapterShelf {
public:
  struct Label {
    PeerId owner{};
    int block = 0;
    Key key{};

    bool operator==(const Label&) const = default;
  };

  /// One peer may fill half of the budget.
  explicit AdapterShelf(std::uint64_t budget) : budget_(budget) {}

  /// Refuses an adapter of so many bytes, if it could never fit.
  void check_quota(std::uint64_t bytes) const;
  /// It replaces the last part of its lineage and block, and pushes out no other of its lineage.
  void put(const Label& label, std::uint64_t lineage, HeldPart part);
  std::optional<HeldPart> find(const Label& label);

private:
  struct Entry {
    Label label;
    std::uint64_t lineage = 0;
    HeldPart part;

    bool is_idle() const { return part.packed.use_count() == 1; }
    std::uint64_t charge() const;
  };

  template <class Among>
  std::uint64_t charge_of(Among among) const;
  template <class Among>
  void make_room(const Entry& fresh, std::uint64_t limit, Among among);

  std::uint64_t budget_;
  std::list<Entry> entries_;  // The least recently used first.
};

}  // namespace floret
