#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

std::string_view trim(std::string_view text);

/// Of ASCII letters only.
std::string lower_case(std::string_view text);

/// The non-empty pieces between any of the separators.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Text from a peer, made safe to print: bounded, valid UTF-8, and without control characters.
std::string printable(std::string_view text, std::size_t limit);

/// The candidate that takes the fewest edits to reach from `word`.
std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace floret
