#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace floret {

/// A value in tokenizer.json, which names its file and its place there when it is wrong.
/// A key that is absent reads as null. The document must outlive it.
class Setting {
public:
  Setting(const nlohmann::json& document, std::string_view source);

  explicit operator bool() const;
  Setting operator[](std::string_view key) const;
  Setting item(std::size_t index) const;
  std::vector<Setting> items() const;

  std::string text() const;
  std::string text_or_empty() const;
  std::string character() const;
  bool flag(bool if_absent) const;
  /// A whole number that could be a token id.
  int number() const;
  const nlohmann::json& json() const { return *value_; }

  /// This step, or those that it holds under `key` if it is a Sequence. None if it is null.
  std::vector<Setting> steps(std::string_view key) const;
  std::string type() const;

  /// `problem` completes a sentence that starts with this setting's name.
  [[noreturn]] void reject(std::string_view problem) const;
  [[noreturn]] void reject_choice(std::string_view supported) const;

  /// Far above any real vocabulary, and low enough for a table indexed by id.
  static constexpr int max_number = (1 << 22) - 1;

private:
  Setting child(const nlohmann::json& value, std::string path) const;
  [[noreturn]] void expected(std::string_view kind) const;

  const nlohmann::json* value_;
  std::string source_;
  std::string path_;
};

}  // namespace floret
