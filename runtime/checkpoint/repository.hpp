#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <string>

namespace floret {

/// Where a model's files come from: a folder, or one revision on the Hub.
class Repository {
public:
  /// `model` is a folder or org/name[@revision]. A stop request ends downloads with Fault::gone.
  static std::shared_ptr<Repository> open(const std::string& model, std::stop_token stop = {});

  virtual ~Repository() = default;

  /// The Hub id without its revision, or the folder's own name.
  virtual std::string name() const = 0;
  /// The commit, or empty for a folder.
  virtual std::string revision() const = 0;
  /// A whole small file, such as tokenizer.json, or nothing if the model has none.
  virtual std::optional<std::string> read(const std::string& file) = 0;
  /// How to name one of its files in a message.
  virtual std::string describe(const std::string& file) const = 0;
};

}  // namespace floret
