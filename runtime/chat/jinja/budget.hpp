#pragma once

#include <cstddef>

namespace floret::jinja {

/// Bounds the time and memory of the rendering on this thread, for as long as it lives.
class Budget {
public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

/// One step, which reads or makes that many bytes. It is free outside a rendering. Texts and values
/// call it as they are made, read and compared, so a filter cannot forget to.
void spend(std::size_t bytes = 0);

}  // namespace floret::jinja
