#pragma once

#include "runtime/overview/overview.hpp"

namespace floret {

struct TextStyle {
  int columns = 160;
  bool colour = false;
  bool unicode = false;

  /// What suits the standard output.
  static TextStyle of_output();
};

/// For each model a map of blocks by nodes, and the nodes' figures; then the other nodes.
std::string overview_as_text(const Overview& overview, const TextStyle& style);

}  // namespace floret
