#pragma once

#include <vector>

#include "actors/caf_idioms.hpp"
#include "runtime/base/files.hpp"
#include "runtime/cluster/credentials.hpp"

namespace floret {

/// The name under which an agent offers the node actor. Its arguments are a name and a config.
constexpr const char* node_actor_type = "floret.node";

/// A system's config with CAF's middleman, over mutual TLS and with heartbeats.
class TlsConfig : public caf::actor_system_config {
public:
  static constexpr Duration silence_allowed = std::chrono::seconds(10);

  explicit TlsConfig(const Credentials& credentials);

private:
  std::string copy_of(const std::filesystem::path& file);

  std::vector<Descriptor> copies_;
};

}  // namespace floret
