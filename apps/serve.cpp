#include "actors/local_node.hpp"
#include "apps/commands.hpp"
#include "apps/stop_signals.hpp"
#include "runtime/base/log.hpp"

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

}  // namespace floret
