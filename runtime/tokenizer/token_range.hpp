#pragma once

namespace floret {

/// Positions in a list of tokens.
struct TokenRange {
  int begin;
  int end;

  int size() const { return end - begin; }
};

}  // namespace floret
