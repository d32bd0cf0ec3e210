#pragma once

#include "runtime/adapter/adapter.hpp"
#include "runtime/net/keys.hpp"

namespace floret {

/// A hash of all that a block's part holds, by which nodes cache it. Zeros for an empty part.
Key key_of(int block, const AdapterPart& part);

}  // namespace floret
