#include "apps/commands.hpp"
#include "runtime/cluster/authority.hpp"
#include "runtime/cluster/handshake.hpp"
#include "runtime/discovery/membership.hpp"

namespace floret {
namespace {

constexpr std::string_view made = R"(Made a cluster's credentials, good until {until}.

  {agent}
      Copy it to every machine. It holds the swarm key.
  {operator}
      Keep it where you run `floret cluster`. Whoever has it owns every agent's process.
  {authority}
      Copy it nowhere. Only `floret cluster init --renew` needs it.

On each machine:
  floret agent --credentials {bundle} --listen 0.0.0.0:{port}
Here, with the agents and models in cluster.json, and "credentials": "{folder}":
  floret cluster up cluster.json
)";

constexpr std::string_view renewed = R"(Renewed the certificates, now good until {until}.
The CA and the swarm key are the same, so old bundles work until they expire.

  {agent}
      Copy it to every machine again, and restart the agents.
  {operator}
      Replace any copies that you made.
)";

}  // namespace

void run_cluster_init(const std::filesystem::path& folder, bool renew) {
  const Date until = renew ? renew_credentials(folder, current_date())
                           : create_credentials(folder, saved_swarm_key(), current_date());
  const std::filesystem::path agent = bundle_folder(folder, Party::agent);
  print(fmt::format(fmt::runtime(renew ? renewed : made), fmt::arg("until", format_date(until)),
                    fmt::arg("folder", folder.string()), fmt::arg("agent", agent.string()),
                    fmt::arg("operator", bundle_folder(folder, Party::cluster_operator).string()),
                    fmt::arg("authority", authority_folder(folder).string()),
                    fmt::arg("bundle", agent.filename().string()),
                    fmt::arg("port", default_agent_port)));
}

}  // namespace floret
