#include "runtime/chat/jinja/budget.hpp"

#include <optional>

#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/limits.hpp"

namespace floret::jinja {
namespace {

thread_local std::optional<std::size_t> steps_taken;

}  // namespace

Budget::Budget() { steps_taken = 0; }

Budget::~Budget() { steps_taken.reset(); }

void spend(std::size_t bytes) {
  if (!steps_taken) return;
  *steps_taken += 1 + bytes / bytes_per_step;
  if (*steps_taken > max_steps) refuse("it takes more than {} steps", max_steps);
}

}  // namespace floret::jinja
