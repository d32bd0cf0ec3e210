#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/base/units.hpp"

namespace floret {

/// Shares out places that cannot be taken back. A lone client may have them all. Of those who were
/// refused, the one who would hold least is next in line, and what comes free is kept for it.
/// The line has no second, so clients who never come back leave few places unused.
class FairShare {
public:
  /// How long the next in line stays so without asking again.
  static constexpr Duration patience = std::chrono::seconds(10);

  struct Wish {
    std::string client;
    int places = 1;
    int granted = 0;  ///< Those of them that it has taken already.
  };
  enum class Verdict { granted, full, kept_for_another };

  explicit FairShare(int places) : free_(places) {}

  /// Takes nothing, but a refusal counts as one.
  Verdict ask(const Wish& wish, Time now);
  Verdict take(const Wish& wish, Time now);
  void give_back(const std::string& client, int places);

  bool is_idle() const { return held_.empty(); }

private:
  struct Next {
    std::string client;
    int places;
    Time until;
  };

  int held_by(const std::string& client) const;

  int free_;
  std::map<std::string, int> held_;
  std::optional<Next> next_;
};

}  // namespace floret
