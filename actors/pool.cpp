#include "actors/node_context.hpp"

namespace floret {
namespace {

class Pool {
public:
  using Handle = PoolActor;

  Pool(Handle::pointer self, Context context, int device, Work work, std::string name,
       int max_batch_size)
      : self_(self),
        context_(std::move(context)),
        work_(work),
        name_(std::move(name)),
        pool_({config().min_batch_size, config().max_batch_wait, max_batch_size}),
        lane_(context_->stations.at(device).staging(work),
              [self] { tell_urgently_if(true, Handle(self), msg::restage_v); }) {
    schedule_report();
  }

  Handle::behavior_type behavior() {
    return {
        [this](const Box<Task>& task) {
          pool_.add(std::move(*task));
          restage();
        },
        [this](msg::restage) { restage(); },
        [this](msg::tick) {
          tick_is_due_ = false;
          restage();
        },
        [this](msg::report) { report(); },
    };
  }

private:
  const NodeConfig& config() const { return context_->config; }

  void restage() {
    const Time now = Clock::now();
    const auto again = lane_.restage(pool_, now);
    if (again && !std::exchange(tick_is_due_, true)) {
      tell_later(*again - now, Handle(self_), msg::tick_v);
    }
  }

  void report() {
    const Staging::Totals totals = lane_.totals();
    const Staging::Totals before = std::exchange(reported_, totals);
    const double seconds = to_seconds(config().stats_report_interval);
    const std::size_t queued = pool_.size() + totals.waiting;
    // Most of a node's pools are idle most of the time.
    if (totals.batches != before.batches || queued > 0 || work_ == Work::inference) {
      log::info("pool {}: {:.1f} batches/s, {:.1f} tokens/s, {} queued", name_,
                static_cast<double>(totals.batches - before.batches) / seconds,
                static_cast<double>(totals.tokens - before.tokens) / seconds, queued);
    }
    schedule_report();
  }

  void schedule_report() {
    const Duration interval = config().stats_report_interval;
    if (interval > Duration::zero()) tell_later(interval, Handle(self_), msg::report_v);
  }

  Handle::pointer self_;
  Context context_;
  Work work_;
  std::string name_;
  TaskPool pool_;
  Staging::Lane lane_;
  Staging::Totals reported_;
  bool tick_is_due_ = false;
};

}  // namespace

PoolActor spawn_pool(caf::actor_system& system, const Context& context, int device, Work work,
                     const std::string& name, int max_batch_size) {
  return spawn_shell<Pool>(system, context, device, work, name, max_batch_size);
}

}  // namespace floret
