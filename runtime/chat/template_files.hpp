#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/checkpoint/repository.hpp"

namespace floret {

struct TemplateSource {
  std::string text;
  std::string origin;  ///< How to name it in a message.
};

/// What a model's files say about chat.
struct TemplateFiles {
  /// Nothing if the model has no default template.
  static std::optional<TemplateFiles> read(Repository& repository);

  TemplateSource standard;
  std::optional<TemplateSource> for_tools;
  /// Such as bos_token.
  std::map<std::string, std::string> special_tokens;
};

}  // namespace floret
