#include "kernels/threads/thread_pool.hpp"

#include <chrono>

#include "runtime/base/units.hpp"

namespace floret {
namespace {

/// Longer than the gaps between a pass's ops, and a few times the cost of waking a thread.
constexpr std::chrono::microseconds spin_time{200};

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
void spin_briefly(Condition condition) {
  const Time deadline = Clock::now() + spin_time;
  while (Clock::now() < deadline) {
    for (int i = 0; i < 256; ++i) {
      if (condition()) return;
      relax();
    }
    // The thread that this one waits for may be queued on the same core.
    std::this_thread::yield();
  }
}

}  // namespace

template <class Condition>
void ThreadPool::Signal::wait(Condition condition) {
  if (condition()) return;
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, condition);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  // Once the lock has been free, a sleeper has either seen the change or begun to wait.
  std::unique_lock(mutex_).unlock();
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { work(thread); });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  posted_.notify();
  workers_.clear();
}

void ThreadPool::run_job(const Job& job) {
  if (job.count <= 1 || workers_.empty()) {
    for (int index = 0; index < job.count; ++index) job.call(job.task, index, 0);
    return;
  }
  job_ = job;
  unfinished_ = job.count;
  unclaimed_ = job.count;
  posted_.notify();
  take_tasks(0);
  const auto finished = [this] { return unfinished_ == 0; };
  spin_briefly(finished);
  finished_.wait(finished);
}

void ThreadPool::take_tasks(int thread) {
  int done = 0;
  for (int left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    job_.call(job_.task, job_.count - left, thread);
    ++done;
    --left;
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
}

void ThreadPool::work(int thread) {
  const auto wanted = [this] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    take_tasks(thread);
    spin_briefly([&] { return wanted() || !in_pass_; });
    posted_.wait(wanted);
  }
}

}  // namespace floret
