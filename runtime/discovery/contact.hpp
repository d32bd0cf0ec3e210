#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/discovery/dht.hpp"

namespace floret {

/// Why none of some peers has answered.
struct Silence {
  std::string explanation;
  /// A node is running at each of these and still does not answer, so waiting will not help.
  std::vector<Address> shut_out_by;
};

/// Greets the peers, and waits for any member to answer: a few seconds, and at most `patience`.
std::optional<Silence> make_contact(Dht& dht, std::span<const Address> peers, Duration patience,
                                    const std::stop_token& stop = {});

}  // namespace floret
