#pragma once

#include <span>
#include <string>

#include "runtime/wire/record.hpp"

namespace floret {

/// Whether this is a Hub id that names no revision.
bool lacks_revision(const std::string& model);

/// A Hub id without a revision, with the one that most of these nodes serve. Anything else, and an
/// id that nobody serves, comes back as it is.
std::string adopt_revision(const std::string& model, std::span<const NodeRecord> swarm);

}  // namespace floret
