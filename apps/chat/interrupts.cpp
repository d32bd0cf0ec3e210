#include "apps/chat/interrupts.hpp"

namespace floret {
namespace {

// Work that has not heeded a stop by then, such as a download, can only be ended with the process.
constexpr Duration time_to_stop = std::chrono::seconds(3);

}  // namespace

Interrupts::Interrupts(std::function<void()> before_dying)
    : listener_(signals_.listen([this, before_dying = std::move(before_dying)](int signal) {
        if (signal == SIGINT && stop_work()) return;
        before_dying();
        // The line editor's own handler would pass it on to the whole process group.
        std::signal(signal, SIG_DFL);
        signals_.die_of(signal);
      })) {}

std::stop_token Interrupts::begin_work() { return work_.lock()->emplace(Work{}).stop.get_token(); }

void Interrupts::end_work() { *work_.lock() = Work{.has_ended = true}; }

bool Interrupts::stop_work() {
  const auto guard = work_.lock();
  std::optional<Work>& work = *guard;
  if (!work) return false;
  if (work->stop.request_stop()) work->stopped_at = Clock::now();
  return work->has_ended || Clock::now() - work->stopped_at < time_to_stop;
}

}  // namespace floret
