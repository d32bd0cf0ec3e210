#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/error.hpp"

// A target opens no socket, resolves no name, and reads no path that its input names.
namespace floret::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
  std::string_view name;
  /// Whether the input was accepted. Any exception that leaves it is a finding.
  bool (*run)(std::string_view input);
  /// Inputs that are accepted, for the fuzzer to start from.
  Inputs (*seeds)();
  /// For the fuzzer's dictionary, with spaces between them. The seeds' words need not stand here.
  std::string_view words = {};
};

extern const Target wire;
extern const Target records;
extern const Target encodings;
extern const Target safetensors;
extern const Target tokenizer;
extern const Target templates;
extern const Target config;
extern const Target api;

inline void expect(bool holds, std::string_view promise) {
  if (!holds) throw std::logic_error(fmt::format("a broken promise: {}", promise));
}

/// False if the action refuses its input. Any other failure passes through.
template <class Action>
bool accepts(Action action) try {
  action();
  return true;
} catch (const Error& error) {
  if (error.fault() != Fault::mistake) throw;
  return false;
}

/// Stands between the parts of an input. Unlike a length, it survives a change to them.
inline const std::string next_part = "\n----\n";

/// At least one.
inline Inputs parts_of(std::string_view input, std::string_view separator = next_part) {
  Inputs parts;
  for (std::size_t end = 0; (end = input.find(separator)) != std::string_view::npos;) {
    parts.emplace_back(input.substr(0, end));
    input.remove_prefix(end + separator.size());
  }
  parts.emplace_back(input);
  return parts;
}

}  // namespace floret::fuzz
