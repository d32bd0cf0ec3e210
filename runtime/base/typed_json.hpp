#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace floret {

/// Where a value stands in a JSON text. It prints as `cluster.json: line 7: models[0]: "weights"`,
/// without the line if the text is not in lines. A value that is absent has its parent's line.
class JsonPlace {
public:
  using Path = std::vector<std::variant<std::string, std::size_t>>;

  /// The top of a text, which must be valid JSON or empty.
  explicit JsonPlace(std::string_view source, std::string text = {});

  JsonPlace member(std::string_view key) const;
  JsonPlace item(std::size_t index) const;
  /// The source and the line alone.
  std::string line() const;

  friend std::string to_string(const JsonPlace& place);
  friend struct TypedJson;

private:
  std::string source_;
  std::shared_ptr<const std::string> text_;
  Path path_;
};

/// JSON that a person wrote: it may have comments and trailing commas, but no key twice.
struct TypedJson {
  nlohmann::json value;
  JsonPlace place;

  /// An error names `source`, the line and the cause.
  static TypedJson parse(std::string_view text, std::string_view source);
};

/// With spaces for its comments and trailing commas, so that all else keeps its line and column.
std::string as_strict_json(std::string_view typed);

/// Python writes NaN or Infinity for what is no finite number, such as a table's empty cell.
std::string with_null_for_nan(std::string_view uncommented);

}  // namespace floret

template <>
struct fmt::formatter<floret::JsonPlace> : formatter<std::string> {
  auto format(const floret::JsonPlace& place, format_context& context) const {
    return formatter<std::string>::format(to_string(place), context);
  }
};
