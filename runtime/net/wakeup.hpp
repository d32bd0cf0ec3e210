#pragma once

#include <sys/eventfd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"

namespace floret {

/// Interrupts another thread's poll().
class Wakeup {
public:
  Wakeup() : event_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!event_) fail(Fault::internal, "cannot make an event: {}", system_error_text());
  }

  int descriptor() const { return event_.get(); }
  void ring() const { ::eventfd_write(event_.get(), 1); }
  void clear() const {
    eventfd_t count = 0;
    ::eventfd_read(event_.get(), &count);
  }

private:
  Descriptor event_;
};

}  // namespace floret
