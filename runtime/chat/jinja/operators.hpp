#pragma once

#include "runtime/chat/jinja/value.hpp"

namespace floret::jinja {

/// One of + - * / // % ** ~. Integers have 64 bits, and an overflow is refused.
Value calculate(std::string_view operation, const Value& left, const Value& right);
/// One of == != < <= > >=, "in" and "not in".
bool compare(std::string_view operation, const Value& left, const Value& right);

/// `owner.name`, where a method comes before an item of that name.
Value attribute_of(const Value& owner, const Value& name);
/// `owner[key]`, where the item comes first.
Value item_of(const Value& owner, const Value& key);
Value slice_of(const Value& owner, const Value& start, const Value& stop, const Value& step);

}  // namespace floret::jinja
