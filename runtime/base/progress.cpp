#include "runtime/base/progress.hpp"

#include <algorithm>
#include <cstdio>
#include <utility>

#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/base/environment.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/log_format.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t least_visible_bytes = 1U << 20U;
constexpr Duration bar_period = 100ms;
constexpr Duration line_period = 5s;
constexpr std::size_t bar_width = 16;
constexpr const char* erase_line = "\r\x1b[K";

bool wants_bar() {
  const std::string level = environment("FLORET_LOG").value_or("info");
  return ::isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb" && !log::is_json() &&
         (level == "info" || level == "debug");
}

// A line that wraps could not be erased.
std::size_t usable_columns() {
  winsize window{};
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  return (known ? window.ws_col : 80U) - 1;
}

void draw_bar(double fraction, const std::string& caption) {
  const auto filled = static_cast<std::size_t>(fraction * bar_width);
  std::string line = fmt::format("[{:<{}}] {}", std::string(filled, '#'), bar_width, caption);
  line.resize(std::min(line.size(), usable_columns()));
  std::fputs((erase_line + line).c_str(), stderr);
}

}  // namespace

ProgressBar::ProgressBar(std::string activity)
    : activity_(std::move(activity)), as_bar_(wants_bar()) {}

ProgressBar::~ProgressBar() { erase(); }

void ProgressBar::show(double fraction, const std::string& figures) {
  const Time now = Clock::now();
  const bool done = fraction >= 1;
  if (!done && shown_ && now - *shown_ < (as_bar_ ? bar_period : line_period)) return;
  shown_ = now;
  if (as_bar_ && !done) {
    draw_bar(fraction, figures + "  " + activity_);
    drawn_ = true;
    return;
  }
  erase();
  log::info("{}: {}", activity_, figures);
}

void ProgressBar::erase() {
  if (std::exchange(drawn_, false)) std::fputs(erase_line, stderr);
}

Progress::Progress(std::string activity, std::uint64_t total_bytes)
    : total_(total_bytes), visible_(total_bytes >= least_visible_bytes), bar_(std::move(activity)) {
  if (visible_) show();
}

void Progress::advance(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!visible_ || done_ == total_) return;
  done_ += std::min(bytes, total_ - done_);
  show();
}

void Progress::show() {
  const double fraction = static_cast<double>(done_) / static_cast<double>(total_);
  std::string figures =
      fmt::format("{}% of {}", static_cast<int>(fraction * 100), format_size(total_));
  if (const Duration taken = Clock::now() - started_; done_ > 0 && taken > 0s) {
    const double rate = static_cast<double>(done_) / to_seconds(taken);
    figures += fmt::format(", {}/s", format_size(static_cast<std::uint64_t>(rate)));
  }
  bar_.show(fraction, figures);
}

}  // namespace floret
