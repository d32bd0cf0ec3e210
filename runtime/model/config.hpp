#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace floret {

/// Reads one object of a config.json. A null counts as absent, a key without a fallback is
/// required, and a value that makes no sense is refused with its file and key.
class Config {
public:
  /// The limit on head counts and head sizes, which keeps their products in an int.
  static constexpr int head_limit = 1 << 12;
  static constexpr int size_limit = 1 << 24;

  /// `object` must outlive this.
  Config(const nlohmann::json& object, std::string file, std::string path = "");

  bool has(const std::string& key) const { return find(key) != nullptr; }
  /// For the few keys whose null means something else than their absence.
  bool is_null(const std::string& key) const;
  /// The first of a key's spellings that is present, else the last.
  std::string spelling(const std::vector<std::string>& keys) const;

  /// A whole number from 1 to `limit`.
  int size(const std::string& key, std::optional<int> fallback = {}, int limit = size_limit) const;
  /// The same, from 0.
  int count(const std::string& key, int fallback) const;
  /// A size that divides `whole`, such as a head count.
  int divisor(const std::string& key, int whole, std::optional<int> fallback = {}) const;
  /// A number that is positive, and stays so as a float.
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  /// Whether the key is there, and not zero.
  bool has_nonzero(const std::string& key) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, std::optional<std::string> fallback = {}) const;
  /// An absent list reads as an empty one.
  std::vector<int> counts(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;
  /// An absent section reads as an empty one.
  Config section(const std::string& key) const;
  bool empty() const;

  /// Refuses a key's value. `expected` completes "but ...".
  [[noreturn]] void reject(const std::string& key, std::string_view expected) const;

private:
  const nlohmann::json* find(const std::string& key) const;
  template <class Value, class Check>
  Value read(const std::string& key, std::optional<Value> fallback, Check check,
             std::string_view expected) const;

  const nlohmann::json* object_;
  std::string file_;
  std::string path_;
};

}  // namespace floret
