#include "runtime/hub/waiting.hpp"

#include <cerrno>

#include "runtime/base/error.hpp"
#include "runtime/base/sleep.hpp"

namespace floret {

void check_not_stopped(std::stop_token stop) {
  if (stop.stop_requested()) fail(Fault::gone, "the download was stopped");
}

void pause_for(Duration duration, std::stop_token stop) {
  sleep_unless_stopped(duration, stop);
  check_not_stopped(stop);
}

struct flock lock_on(ByteRange range, short type) {
  struct flock request{};
  request.l_type = type;
  request.l_whence = SEEK_SET;
  request.l_start = static_cast<off_t>(range.begin);
  request.l_len = static_cast<off_t>(range.size());
  return request;
}

Descriptor take_turn(const std::filesystem::path& path, ByteRange range, Duration patience,
                     std::stop_token stop) {
  std::error_code shows_as_no_turn;
  std::filesystem::create_directories(path.parent_path(), shows_as_no_turn);
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  struct flock request = lock_on(range, F_WRLCK);
  // The blocking form of this call could not be stopped.
  const Time deadline = Clock::now() + patience;
  while (file && ::fcntl(file.get(), F_OFD_SETLK, &request) != 0 && errno == EAGAIN &&
         Clock::now() < deadline) {
    pause_for(std::chrono::milliseconds(20), stop);
  }
  return file;
}

}  // namespace floret
