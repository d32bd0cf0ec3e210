#pragma once

#include <optional>
#include <random>

#include "tests/fuzz/target.hpp"

namespace floret::fuzz {

/// Changes one value in a part of the input that is JSON. A change of bytes seldom leaves it JSON.
/// `change_text` is for strings, and `seeds` lend their values. Nothing if the part drawn is not.
std::optional<std::string> change_json(std::string_view input, const Inputs& seeds,
                                       std::string (*change_text)(std::string),
                                       std::minstd_rand& random);

}  // namespace floret::fuzz
