#pragma once

namespace floret {

template <class Integer>
constexpr Integer divide_up(Integer value, Integer step) {
  return (value + step - 1) / step;
}

template <class Integer>
constexpr Integer round_up(Integer value, Integer step) {
  return divide_up(value, step) * step;
}

}  // namespace floret
