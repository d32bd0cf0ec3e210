#pragma once

#include <optional>
#include <string>

#include "runtime/net/keys.hpp"

namespace floret {

/// A fresh routing id that proves `caller` to `node`. It travels inside the encrypted handshake,
/// and the one node that sees it cannot show it to another.
std::string make_credential(const Identity& caller, const PeerId& node);

/// Who made this credential for `node`, if anyone did.
std::optional<PeerId> check_credential(const std::string& credential, const PeerId& node);

}  // namespace floret
