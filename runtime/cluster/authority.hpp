#pragma once

#include <filesystem>

#include "runtime/cluster/certificate.hpp"
#include "runtime/net/keys.hpp"

// The folder that `cluster init` makes: a private CA, and a bundle for each party.
namespace floret {

std::filesystem::path authority_folder(const std::filesystem::path& folder);
std::filesystem::path bundle_folder(const std::filesystem::path& folder, Party party);
/// Names the files, which need not exist.
Credentials files_of_bundle(const std::filesystem::path& bundle);

/// Refuses a folder that holds credentials. Returns when the bundles expire.
Date create_credentials(const std::filesystem::path& folder, const SwarmKey& swarm_key, Date now);

/// Gives both bundles new certificates from the same CA, and makes again what they lack.
/// Returns when they expire.
Date renew_credentials(const std::filesystem::path& folder, Date now);

}  // namespace floret
