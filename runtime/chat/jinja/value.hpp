#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/chat/jinja/text.hpp"

namespace floret::jinja {

class Value;
struct Callable;
using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;
using Variables = std::map<std::string, Value, std::less<>>;

/// A generator is true even when it is empty, and has no length.
enum class Sequence { list, tuple, generator };

/// One of Python's values. Copies share their contents, which only a namespace can change.
class Value {
public:
  enum class Type {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    sequence,
    mapping,
    name_space,
    loop,
    callable
  };

  Value() = default;
  static Value undefined(std::string_view name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(std::int64_t value);
  static Value count(std::size_t value) { return integer(static_cast<std::int64_t>(value)); }
  static Value real(double value);
  static Value string(Text text);
  static Value string(std::string_view text) { return string(Text(text)); }
  static Value sequence(Items items, Sequence kind = Sequence::list);
  /// Its keys must differ.
  static Value mapping(Entries entries);
  /// `variables` must outlive it. They may then hold it without a leak.
  static Value name_space(Variables& variables);
  /// Jinja's `loop` at one item of a sequence.
  static Value loop(const Value& sequence, std::size_t index);
  static Value callable(Callable callable);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_integral() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integral() || is(Type::real); }
  bool is_true() const;
  /// For messages, as in "a string".
  std::string description() const;

  // Each refuses a value of another type.
  std::int64_t as_integer() const;
  double as_real() const;
  const Text& text() const;
  std::string_view view() const;
  /// Nothing for none.
  std::optional<std::string_view> optional_view() const;
  const Items& items() const;
  Sequence kind() const;
  const Entries& entries() const;
  Variables& variables() const;
  const Callable& as_callable() const;
  std::size_t loop_index() const { return static_cast<std::size_t>(number_); }

  /// What a mapping has under a key, or null.
  const Value* find(const Value& key) const;
  /// What a loop over it visits, as a sequence.
  Value elements() const;
  /// The same for all copies of a string, sequence or mapping.
  const void* identity() const;

  /// About the bytes of all that it holds, where shared parts count each time.
  std::size_t weight() const;
  /// Without those of the values within.
  std::size_t own_weight() const;

  [[noreturn]] void reject(std::string_view wanted) const;

private:
  struct Contents;
  Value(Type type, Contents contents);
  template <class Part>
  const Part& part(bool has_it, std::string_view wanted) const;

  Type type_ = Type::undefined;
  std::int64_t number_ = 0;  ///< A real's bits.
  std::shared_ptr<const Contents> contents_;
};

struct Node;
struct Scope;

/// A built-in function, a method of `self`, or a macro with the scope that defined it.
struct Callable {
  std::string name;
  std::optional<Value> self = {};
  const Node* macro = nullptr;
  std::weak_ptr<Scope> scope = {};
};

bool operator==(const Value& left, const Value& right);
/// Refuses values that have no order.
bool operator<(const Value& left, const Value& right);

/// Replaces the value of a key that is there.
void put(Entries& entries, Value key, Value value);

}  // namespace floret::jinja
