#include "actors/hosting.hpp"

namespace floret {
namespace {

constexpr Duration rest_after_failed_move = std::chrono::minutes(10);

std::string block_name(int index) { return fmt::format("block {}", index); }

/// The first device's actors go by their plain names.
std::string numbered(std::string_view name, int device) {
  return device == 0 ? std::string(name) : fmt::format("{} {}", name, device);
}

}  // namespace

Hosting::Hosting(NodeActor::pointer self, Context context, Supervisor& children, Events events)
    : self_(self), context_(std::move(context)), children_(children), events_(std::move(events)) {}

template <class Handle, class Answer, class... Arguments>
void Hosting::consult(Handle Roster::* job, void (Hosting::*then)(const Answer&),
                      const Arguments&... arguments) {
  if (std::exchange(consulting_, true)) return;
  ask(
      self_, context_->find(job),
      [this, then](const Answer& answer) {
        consulting_ = false;
        if (!is_stopping()) (this->*then)(answer);
        advance();
      },
      [this](const caf::error& cause) {
        consulting_ = false;
        const auto error = from_caf(cause);
        if (error && !is_stopping()) events_.on_failure(*error);
      },
      arguments...);
}

void Hosting::advance() {
  if (is_stopping()) return;
  switch (phase_) {
    case Phase::joining: consult(&Roster::lookout, &Hosting::joined, msg::join_v); return;
    case Phase::opening_experts:
      consult(&Roster::loader, &Hosting::opened_experts, msg::open_v, msg::experts_v);
      return;
    case Phase::naming_experts:
      consult(&Roster::lookout, &Hosting::named_experts, msg::choose_v, experts_);
      return;
    case Phase::loading_experts:
      consult(&Roster::loader, &Hosting::loaded_experts, msg::load_v, experts_);
      return;
    case Phase::starting_experts: return;
    case Phase::opening: consult(&Roster::loader, &Hosting::opened, msg::open_v, model_); return;
    case Phase::choosing: consult(&Roster::lookout, &Hosting::chosen, msg::choose_v); return;
    case Phase::measuring:
      consult(&Roster::loader, &Hosting::measured, msg::measure_v, box(hosted_));
      break;
    case Phase::vacating:
      if (Clock::now() >= vacate_by_ || !context_->status.is_used_beyond(target_)) load(target_);
      break;
    case Phase::loading:
    case Phase::serving: break;
  }
  look_around();
}

void Hosting::joined(const std::string& model) {
  model_ = model;
  phase_ = Phase::opening_experts;
  if (context_->config.experts.size() == 0) turn_to_model();
}

void Hosting::opened_experts(const Box<Uids>& saved) {
  experts_ = saved;
  phase_ = Phase::naming_experts;
}

void Hosting::named_experts(const Box<Uids>& uids) {
  log::info("loading {} experts, from {} to {}", uids->size(), to_string(*uids->begin()),
            to_string(*uids->rbegin()));
  experts_ = uids;
  phase_ = Phase::loading_experts;
}

void Hosting::loaded_experts(const Box<Uids>& uids) {
  for (const ExpertUid& uid : *uids) {
    children_.start("expert " + to_string(uid),
                    [this, uid] { return spawn_expert(self_->system(), context_, uid); });
  }
  phase_ = Phase::starting_experts;
}

void Hosting::note_expert_started() {
  if (phase_ != Phase::starting_experts || ++experts_started_ < experts_->size() || is_stopping())
    return;
  // With a model, the device must wait until that is open.
  if (model_.empty()) start_device(0, Work::training);
  turn_to_model();
  advance();
}

void Hosting::turn_to_model() {
  phase_ = Phase::opening;
  if (model_.empty()) serve();
}

void Hosting::opened(const Box<ModelCard>& model) {
  digest_ = model->digest;
  const MemoryPlan plan = context_->find(&Roster::plan);
  for (int device = 0; device < std::ssize(plan.shares); ++device) {
    if (plan.shares[device].blocks > 0) start_crew(device);
  }
  if (experts_ && plan.shares.front().blocks == 0) start_device(0, Work::training);
  phase_ = Phase::choosing;
  if (const auto& pinned = context_->config.blocks) chosen(box(*pinned));
}

void Hosting::start_crew(int device) {
  start_device(device, Work::inference);
  start_device(device, Work::training);
  children_.start(numbered("inference pool", device), [this, device] {
    const PoolActor pool =
        spawn_pool(self_->system(), context_, device, Work::inference,
                   numbered("inference", device), context_->config.max_batch_size);
    return context_->roster->crews[device].inference = pool;
  });
}

void Hosting::start_device(int index, Work work) {
  const bool trains = work == Work::training;
  children_.start(numbered(trains ? "training device" : "device", index), [=, this] {
    const DeviceActor device = spawn_device(self_->system(), context_, index, work);
    context_->roster->crews[index].*(trains ? &Crew::training_device : &Crew::device) = device;
    tell(device, msg::run_v);  // For batches that were staged while there was none.
    return device;
  });
}

void Hosting::chosen(const Box<BlockRange>& blocks) {
  const MemoryPlan plan = context_->find(&Roster::plan);
  std::vector<int> counts;
  std::ranges::transform(plan.shares, std::back_inserter(counts), &MemoryPlan::Share::blocks);
  context_->roster->shares = BlockShares(counts, blocks->begin);
  context_->status.update([&](NodeInfo& info) { info.record.blocks = *blocks; });
  context_->announce();
  load(*blocks);
}

void Hosting::load(BlockRange blocks) {
  log::info("loading blocks {} of {}", to_string(blocks), context_->config.model);
  const BlockShares shares = context_->find(&Roster::shares);
  for (const auto& [device, range] : shares.split(blocks)) {
    const DeviceName name = context_->devices[device].device;
    if (range != blocks || !name.is_cpu()) {
      log::info("blocks {} go on {}", to_string(range), to_string(name));
    }
  }
  for (int index = hosted_.begin; index < hosted_.end; ++index) {
    if (blocks.contains(index)) continue;
    children_.stop(block_name(index));
    loaded_.erase(index);
  }
  for (int index = blocks.begin; index < blocks.end; ++index) {
    if (hosted_.contains(index)) continue;
    children_.start(block_name(index),
                    [this, index] { return spawn_block(self_->system(), context_, index); });
  }
  hosted_ = blocks;
  phase_ = Phase::loading;
}

void Hosting::note_loaded(int block) {
  if (hosted_.contains(block)) loaded_.insert(block);
  context_->status.note_loaded(loaded_blocks(), hosted_.size());
  if (phase_ == Phase::loading && std::ssize(loaded_) == hosted_.size()) phase_ = Phase::measuring;
  advance();
}

void Hosting::note_failed(int block, const Error& error) {
  if (is_stopping() || !hosted_.contains(block)) return;
  if (previous_.empty() || previous_.contains(block)) {
    events_.on_failure(error);
    return;
  }
  log::warn("cannot move, so going back to blocks {}: {}", to_string(previous_), error.what());
  context_->status.note_error(fmt::format("cannot move: {}", error.what()));
  may_move_at_ = Clock::now() + rest_after_failed_move;
  context_->status.update([&](NodeInfo& info) { info.record.target = previous_; });
  load(std::exchange(previous_, {}));
}

void Hosting::measured(const float& blocks_per_second) {
  context_->status.update(
      [&](NodeInfo& info) { info.record.blocks_per_second = blocks_per_second; });
  context_->network->state.remember_blocks(digest_, hosted_);
  serve();
}

void Hosting::serve() {
  context_->status.update([&](NodeInfo& info) {
    info.record.state = NodeState::online;
    info.record.blocks = hosted_;
    info.record.target = {};
  });
  previous_ = {};
  phase_ = Phase::serving;
  events_.on_serving(hosted_);
}

void Hosting::look_around() {
  const Time now = Clock::now();
  if (now < look_at_ || std::exchange(looking_, true)) return;
  const bool may_move = phase_ == Phase::serving && now >= may_move_at_;
  ask(
      self_, context_->find(&Roster::lookout),
      [this](const Box<Lookout::Report>& report) {
        looking_ = false;
        look_at_ = Clock::now() + report->look_again_in;
        if (report->move_to && !is_stopping()) vacate_for(*report->move_to);
      },
      [this, may_move](const caf::error&) {
        looking_ = false;
        if (may_move) context_->status.update([](NodeInfo& info) { info.record.target = {}; });
      },
      msg::look_v, may_move);
}

// The blocks in both ranges stay online throughout.
void Hosting::vacate_for(BlockRange target) {
  log::info("moving from blocks {} to {}", to_string(hosted_), to_string(target));
  context_->status.update([&](NodeInfo& info) { info.record.blocks = hosted_.overlap(target); });
  context_->announce();
  previous_ = hosted_;
  target_ = target;
  vacate_by_ = Clock::now() + context_->config.drain_timeout;
  phase_ = Phase::vacating;
  advance();
}

}  // namespace floret
