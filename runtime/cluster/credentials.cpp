#include "runtime/cluster/credentials.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/cluster/authority.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days notice{30};

void check_dates(const Certificate& certificate, const fs::path& file, Party party) {
  const auto [from, until] = certificate.validity();
  const Date now = current_date();
  const std::string_view remedy =
      "run `floret cluster init --renew` on the cluster's folder, copy the bundles again, and "
      "restart the agents";
  std::string problem;
  if (now < from) {
    problem = fmt::format("{} is not valid before {}; check this machine's clock", file.string(),
                          format_date(from));
  } else if (now + notice > until) {
    problem = fmt::format("{} {} on {}; {}", file.string(), now >= until ? "expired" : "expires",
                          format_date(until), remedy);
  } else {
    return;
  }
  // An agent that nobody can command must still bring its nodes back.
  if (party != Party::agent && (now < from || now >= until)) refuse("{}", problem);
  log::warn("{}", problem);
}

}  // namespace

Credentials Credentials::open(const fs::path& folder, Party party) {
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  if (error) {
    refuse("cannot read the credentials in {}: {}; `floret cluster init` makes them",
           folder.string(), error.message());
  }
  const fs::path inner = bundle_folder(root, party);
  const fs::path bundle = fs::is_directory(inner, error) ? inner : root;
  const std::string wanted = inner.filename();
  Credentials files = files_of_bundle(bundle);
  if (!fs::exists(files.certificate, error) && !error) {
    refuse("{} is missing; name the `{}` folder that `floret cluster init` made",
           files.certificate.string(), wanted);
  }
  const auto certificate = Certificate::load(files.certificate);
  if (!certificate.is_for(party)) {
    refuse("{} is not an {}'s bundle; name the `{}` folder that `floret cluster init` made",
           bundle.string(), wanted, wanted);
  }
  if (!certificate.matches(PrivateKey::load(files.key))) {
    refuse("{} is not the key of {}; copy the whole bundle again", files.key.string(),
           files.certificate.string());
  }
  if (!certificate.is_signed_by(Certificate::load(files.authority))) {
    refuse("{} was not signed by the CA in {}; copy the whole bundle again",
           files.certificate.string(), files.authority.string());
  }
  SwarmKey::load(files.swarm_key);
  check_dates(certificate, files.certificate, party);
  return files;
}

}  // namespace floret
