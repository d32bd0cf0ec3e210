#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace floret {

/// The calling thread and `threads - 1` workers, for one caller at a time.
class ThreadPool {
public:
  /// While one exists, a worker without a task spins briefly before it sleeps. Otherwise it
  /// sleeps at once, since another node on this machine may need the core.
  class Pass {
  public:
    explicit Pass(ThreadPool& pool) : pool_(pool) { pool_.in_pass_ = true; }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() { pool_.in_pass_ = false; }

  private:
    ThreadPool& pool_;
  };

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  /// Calls `task(index, thread)` for every index below `count`, and returns when all are done.
  /// Tasks go to whoever is free, so a worker that wakes late delays nothing. They must not throw.
  template <class Task>
  void run(int count, const Task& task) {
    run_job({count, &task, [](const void* erased, int index, int thread) noexcept {
               (*static_cast<const Task*>(erased))(index, thread);
             }});
  }

private:
  struct Job {
    int count = 0;
    const void* task = nullptr;
    void (*call)(const void* task, int index, int thread) noexcept = nullptr;
  };

  /// Where threads sleep until a condition on the pool's atomics holds.
  class Signal {
  public:
    template <class Condition>
    void wait(Condition condition);
    void notify();

  private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void run_job(const Job& job);
  void take_tasks(int thread);
  void work(int thread);
  void stop();

  // The signals keep what workers poll a cache line away from what the caller writes before it.
  Job job_;  ///< Read only by a thread that holds a task, which keeps the job from ending.
  std::atomic<int> unfinished_ = 0;
  Signal finished_;
  Signal posted_;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<bool> in_pass_ = false;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace floret
