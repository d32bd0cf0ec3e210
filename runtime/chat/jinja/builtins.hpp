#pragma once

#include "runtime/chat/jinja/arguments.hpp"

// Jinja's filters and tests, and Python's methods. `arguments.callee` says which one to apply.
namespace floret::jinja {

bool has_filter(std::string_view name);
Value apply_filter(const Value& operand, const Arguments& arguments);

bool has_test(std::string_view name);
bool apply_test(const Value& operand, const Arguments& arguments);

bool has_method(const Value& self, std::string_view name);
Value call_method(const Value& self, const Arguments& arguments);

}  // namespace floret::jinja
