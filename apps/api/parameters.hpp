#pragma once

#include <optional>

#include "apps/api/api_error.hpp"

namespace floret::api {

/// One object of a request, whose members are taken out as they are understood. Null is as absent.
class Parameters {
public:
  /// `path` names the object in errors, as "messages[2]"; it is empty for the body.
  Parameters(Json object, std::string path);

  Json take(const std::string& key);
  std::optional<bool> flag(const std::string& key);
  std::optional<std::string> text(const std::string& key);
  std::string required_text(const std::string& key);
  std::optional<double> number(const std::string& key, double least, double most);
  std::optional<std::int64_t> integer(const std::string& key, std::int64_t least,
                                      std::int64_t most);
  /// Empty if it is absent.
  Json list(const std::string& key);
  Parameters object(const std::string& key);

  /// For those that change no result.
  void ignore(std::initializer_list<const char*> keys);
  /// For one that is not supported, but for the value with which it does nothing.
  void allow_only(const std::string& key, const Json& neutral);
  /// Rejects any member that is left.
  void finish() const;

  std::string name_of(const std::string& key) const;

private:
  Json members_;
  std::string path_;
};

}  // namespace floret::api
