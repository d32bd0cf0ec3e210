#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "runtime/adapter/adapter.hpp"
#include "runtime/checkpoint/checkpoint.hpp"

namespace floret {

/// An adapter as PEFT saves it: adapter_config.json and adapter_model.safetensors.
/// Opening checks all of it against the model, but keeps no values: they are read when asked for.
class AdapterFolder {
public:
  /// `source` is a folder or a Hub id. Refuses, by name, an option that Floret does not implement
  /// and a tensor that does not fit the model.
  AdapterFolder(const std::string& source, const ModelLayers& layers, const Checkpoint& model);

  /// In hex. It covers every value, and all else that decides what the adapter does.
  std::string digest() const;
  /// It plays no part in inference.
  bool has_dropout() const;
  AdapterPart ends() const;
  AdapterPart block(int index) const;
  Adapter read() const;

private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Writes each of the two files atomically. `model` is recorded as the base model's name.
void save_adapter(const std::filesystem::path& folder, const Adapter& adapter,
                  const ModelLayers& layers, const std::string& model);

}  // namespace floret
