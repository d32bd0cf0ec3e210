#include "apps/stop_signals.hpp"

namespace floret {

StopSignals::StopSignals() {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  // A shell starts background jobs with SIGINT ignored.
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGPIPE, SIG_IGN);
}

std::jthread StopSignals::listen(std::function<void(int)> heard) const {
  return std::jthread([signals = signals_, heard = std::move(heard)](const std::stop_token& done) {
    const std::stop_callback wake(done,
                                  [thread = pthread_self()] { pthread_kill(thread, SIGINT); });
    for (int signal = 0; sigwait(&signals, &signal) == 0 && !done.stop_requested();) heard(signal);
  });
}

void StopSignals::die_of(int signal) const {
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  std::raise(signal);
}

}  // namespace floret
