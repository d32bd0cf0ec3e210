#pragma once

#include <filesystem>

namespace floret {

/// Which end of a cluster's connections a certificate is good for.
enum class Party { agent, cluster_operator };

/// The files with which one party proves itself, and knows the other.
struct Credentials {
  std::filesystem::path authority;  ///< The CA's certificate.
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path swarm_key;

  /// `folder` is that party's bundle, or the whole folder that `cluster init` made. Refuses files
  /// that are missing or do not belong together.
  static Credentials open(const std::filesystem::path& folder, Party party);
};

}  // namespace floret
