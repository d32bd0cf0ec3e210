#pragma once

#include <string>

#include "apps/completion/outline.hpp"

// Each script may be sourced or installed. It holds all that it needs, so Tab never starts floret.
namespace floret::completion {

std::string bash_script(const Outline& outline);
std::string zsh_script(const Outline& outline);
std::string fish_script(const Outline& outline);

}  // namespace floret::completion
