#include "runtime/cluster/authority.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/error.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;
using std::chrono::days;

constexpr days authority_lifetime{20 * 365};
constexpr days bundle_lifetime{2 * 365};
constexpr days clock_allowance{1};
constexpr std::array parties{Party::cluster_operator, Party::agent};

struct Authority {
  Certificate certificate;
  PrivateKey key;
};

fs::path certificate_file(const fs::path& folder) { return authority_folder(folder) / "ca.pem"; }
fs::path key_file(const fs::path& folder) { return authority_folder(folder) / "ca.key"; }

bool is_there(const fs::path& path) {
  std::error_code reported_by_its_use;
  return fs::exists(path, reported_by_its_use);
}

void make_private_folder(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) refuse("cannot make {}: {}", folder.string(), error.message());
}

Date write_bundles(const fs::path& folder, const Authority& authority, const SwarmKey& swarm_key,
                   Date now) {
  const Validity validity{
      now - clock_allowance,
      std::min<Date>(now + bundle_lifetime, authority.certificate.validity().until)};
  for (const Party party : parties) {
    make_private_folder(bundle_folder(folder, party));
    const Credentials files = files_of_bundle(bundle_folder(folder, party));
    // With the key kept, the files match at every moment, even if this is interrupted.
    if (!is_there(files.key)) PrivateKey::generate().save(files.key);
    if (!is_there(files.swarm_key)) swarm_key.save(files.swarm_key);
    authority.certificate.save(files.authority);
    authority.certificate.issue(authority.key, party, PrivateKey::load(files.key), validity)
        .save(files.certificate);
  }
  return validity.until;
}

SwarmKey swarm_key_in(const fs::path& folder) {
  for (const Party party : parties) {
    const fs::path file = files_of_bundle(bundle_folder(folder, party)).swarm_key;
    if (is_there(file)) return SwarmKey::load(file);
  }
  refuse("the cluster's swarm key is missing; copy swarm.key from any agent into {}",
         bundle_folder(folder, Party::cluster_operator).string());
}

}  // namespace

fs::path authority_folder(const fs::path& folder) { return folder / "authority"; }

fs::path bundle_folder(const fs::path& folder, Party party) {
  return folder / (party == Party::agent ? "agent" : "operator");
}

Credentials files_of_bundle(const fs::path& bundle) {
  return {bundle / "ca.pem", bundle / "cert.pem", bundle / "key.pem", bundle / "swarm.key"};
}

Date create_credentials(const fs::path& folder, const SwarmKey& swarm_key, Date now) {
  for (const fs::path& part : {authority_folder(folder), bundle_folder(folder, Party::agent),
                               bundle_folder(folder, Party::cluster_operator)}) {
    if (!is_there(part)) continue;
    refuse(
        "{} exists, and credentials are never overwritten; --renew issues new certificates from "
        "the same CA, and another folder makes another cluster",
        part.string());
  }
  make_private_folder(authority_folder(folder));
  const PrivateKey key = PrivateKey::generate();
  const auto certificate =
      Certificate::for_authority(key, {now - clock_allowance, now + authority_lifetime});
  key.save(key_file(folder));
  certificate.save(certificate_file(folder));
  return write_bundles(folder, {certificate, key}, swarm_key, now);
}

Date renew_credentials(const fs::path& folder, Date now) {
  if (!is_there(key_file(folder))) {
    refuse("{} is missing; --renew needs the whole folder that `floret cluster init` made",
           key_file(folder).string());
  }
  const Authority authority{Certificate::load(certificate_file(folder)),
                            PrivateKey::load(key_file(folder))};
  if (!authority.certificate.matches(authority.key)) {
    refuse("{} is not the key of {}", key_file(folder).string(), certificate_file(folder).string());
  }
  if (const Date end = authority.certificate.validity().until; end <= now) {
    refuse("the cluster's CA expired on {}; run `floret cluster init` on a new folder",
           format_date(end));
  }
  return write_bundles(folder, authority, swarm_key_in(folder), now);
}

}  // namespace floret
