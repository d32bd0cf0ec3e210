#pragma once

#include <cstddef>

namespace floret::jinja {

inline constexpr std::size_t max_source_bytes = 1U << 20U;
/// Of a string, and of the output.
inline constexpr std::size_t max_string_bytes = 16U << 20U;
/// Of a list or a mapping with all that it holds, where shared parts count each time.
inline constexpr std::size_t max_value_bytes = 128U << 20U;
/// As in Jinja's sandbox.
inline constexpr std::size_t max_range = 100'000;
/// Of values within values, and of brackets and tags in the source.
inline constexpr int max_nesting = 100;
/// Of the syntax tree, where a chain of operators is deep, and of its evaluation through macros.
inline constexpr int max_depth = 500;
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
/// So few that a rendering is slow only if it does work that is not counted.
inline constexpr std::size_t max_steps = 100'000;
#else
inline constexpr std::size_t max_steps = 20'000'000;
#endif
/// Reading or making this many bytes counts as a step.
inline constexpr std::size_t bytes_per_step = 32;

}  // namespace floret::jinja
