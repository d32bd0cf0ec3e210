#include "actors/local_node.hpp"
#include "actors/published_agent.hpp"
#include "apps/commands.hpp"
#include "apps/stop_signals.hpp"
#include "runtime/base/log.hpp"
#include "runtime/cluster/handshake.hpp"

namespace floret {
namespace {

void report(const LocalNode::Ready& ready) try {
  const std::string blocks = ready.blocks.empty() ? "" : " blocks " + to_string(ready.blocks);
  print(fmt::format("ready {}{}\n", to_string(ready.address), blocks));
} catch (const Error& error) {
  log::warn("{}", error.what());
}

}  // namespace

void run_serve(const ConfigFlags& flags) {
  const std::string config = compose_config(flags.config, flags.overrides);
  const StopSignals signals;
  ActorSystem system;
  LocalNode node(system, config);
  const std::jthread listener = signals.listen([&](int) { node.stop(); });
  while (const auto ready = node.next_ready()) report(*ready);
}

void run_agent(const AgentFlags& flags) {
  const Credentials credentials = Credentials::open(flags.credentials, Party::agent);
  const StopSignals signals;
  PublishedAgent agent(credentials, flags.listen.value_or(Address::loopback(default_agent_port)),
                       flags.state_dir);
  const std::jthread listener = signals.listen([&](int) { agent.stop(); });
  report({agent.address()});
  agent.wait();
}

}  // namespace floret
