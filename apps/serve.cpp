#include <atomic>
#include <csignal>
#include <thread>

#include "actors/local_node.hpp"
#include "apps/commands.hpp"
#include "runtime/base/log.hpp"

namespace floret {
namespace {

/// Before any other thread starts, so that all of them inherit the mask.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A shell starts background jobs with SIGINT ignored. And a closed stdout must not end a node.
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
  return signals;
}

std::jthread stop_on_signal(const LocalNode& node, const sigset_t& signals) {
  return std::jthread([&](const std::stop_token& done) {
    const std::stop_callback wake(done,
                                  [thread = pthread_self()] { pthread_kill(thread, SIGINT); });
    for (int signal = 0; sigwait(&signals, &signal) == 0 && !done.stop_requested();) node.stop();
  });
}

void report(const LocalNode::Ready& ready) try {
  const std::string blocks = ready.blocks.empty() ? "" : " blocks " + to_string(ready.blocks);
  print(fmt::format("ready {}{}\n", to_string(ready.address), blocks));
} catch (const Error& error) {
  log::warn("{}", error.what());
}

}  // namespace

void run_serve(const ServeFlags& flags) {
  const std::string config = compose_config(flags.config, flags.overrides);
  const sigset_t signals = block_stop_signals();
  ActorSystem system;
  LocalNode node(system, config);
  const std::jthread listener = stop_on_signal(node, signals);
  while (const auto ready = node.next_ready()) report(*ready);
}

}  // namespace floret
