#include <algorithm>
#include <iostream>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "apps/commands.hpp"
#include "apps/expert_status.hpp"
#include "runtime/base/columns.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text_file.hpp"
#include "runtime/overview/overview_json.hpp"
#include "runtime/overview/overview_text.hpp"

namespace floret {
namespace {

constexpr std::size_t addresses_in_an_invitation = 4;

/// In order of their first blocks.
std::vector<Peer> look_at(Swarm& swarm) {
  std::vector<Peer> peers = swarm.survey();
  std::ranges::sort(peers, {}, [](const Peer& peer) {
    return std::pair(peer.info.record.blocks.begin, peer.info.record.endpoint.address);
  });
  return peers;
}

}  // namespace

void run_status(const StatusFlags& flags) {
  const auto swarm = flags.swarm.connect();
  const std::vector<Peer> peers = look_at(*swarm);
  const std::vector<NodeExperts> hosts = list_experts(*swarm, peers);
  if (flags.json) {
    const Overview overview = Overview::of(peers);
    print_json({{"models", models_as_json(overview)},
                {"others", others_as_json(overview)},
                {"experts", experts_as_json(hosts)}});
    return;
  }
  const TextStyle style = TextStyle::of_output();
  print(overview_as_text(Overview::of(peers, swarm->unreachable()), style));
  if (!hosts.empty()) print("\n" + wrap_lines(experts_as_text(hosts), style.columns));
}

void run_invite(const SwarmFlags& flags) {
  Invitation invitation{.secret = flags.membership().key.secret()};
  for (const Peer& peer : look_at(*flags.connect())) {
    const Address& address = peer.info.record.endpoint.address;
    if (!address.is_loopback() && invitation.addresses.size() < addresses_in_an_invitation) {
      invitation.addresses.push_back(address);
    }
  }
  if (invitation.addresses.empty()) {
    fail(Fault::gone,
         "no other machine could join, since every node listens on loopback; start one with "
         "`floret serve --listen 0.0.0.0:{}`",
         default_port);
  }
  print(to_string(invitation) + "\n");
  log::info("give this to `floret join` on the other machine; whoever has it is a member");
}

void run_join() {
  std::string line;
  if (::isatty(STDIN_FILENO)) {
    std::cerr << "Paste the invitation: ";
    std::getline(std::cin, line);
  } else {
    constexpr std::string_view source = "the standard input";
    line = sole_line(decode_text(read_standard_input(), source), source);
  }
  const Invitation invitation = Invitation::parse(line);
  if (const auto old_key = accept(invitation))
    log::info("kept the old key as {}", old_key->string());
  log::info("joined; `floret status` shows the swarm, and `floret serve MODEL` adds this machine");
}

}  // namespace floret
