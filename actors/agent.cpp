#include "actors/agent.hpp"

#include <malloc.h>

#include "actors/node.hpp"
#include "kernels/gpus.hpp"
#include "kernels/survey.hpp"
#include "runtime/base/version.hpp"
#include "runtime/config/device_choice.hpp"
#include "runtime/placement/memory.hpp"

namespace floret {
namespace {

constexpr Duration tick_period = std::chrono::milliseconds(200);

// A later reading would leave out what its own nodes hold.
std::vector<std::uint64_t> gpu_memory_at_start() {
  std::vector<std::uint64_t> free(count_gpus());
  for (const DeviceName gpu : first_gpus(count_gpus())) {
    try {
      free[gpu.index] = free_gpu_memory(gpu);
    } catch (const std::exception& error) {
      log::warn("cannot use {}: {}", to_string(gpu), error.what());
    }
  }
  return free;
}

class Surveyor {
public:
  using Handle = SurveyorActor;

  Surveyor(Handle::pointer, std::stop_token stop) : stop_(std::move(stop)) {}

  Handle::behavior_type behavior() {
    return {[this](msg::survey, const std::string& config) {
      return answer([&] {
        const Survey survey = take_survey(NodeConfig::parse(config), stop_);
        ::malloc_trim(0);
        return to_text(survey);
      });
    }};
  }

private:
  std::stop_token stop_;
};

class Agent {
public:
  using Handle = AgentActor;

  Agent(Handle::pointer self, Box<NodeBook> book)
      : self_(self),
        book_(std::move(book)),
        surveyor_(spawn_shell<Surveyor, caf::detached>(self->system(), stopping_.get_token())) {
    on_down(self, [this](const caf::down_msg& down) { note_down(down); });
    tick();
  }
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  ~Agent() {
    stop_nodes();
    shut_down(caf::actor_cast<caf::actor>(surveyor_));
  }

  Handle::behavior_type behavior() {
    using Text = const std::string&;
    return {
        [this](msg::report) { return to_text(report()); },
        [this](msg::survey, Text config) {
          return self_->delegate(surveyor_, msg::survey_v, config);
        },
        [this](msg::enrol, Text order) { return answer([&] { return enrol(order); }); },
        [this](msg::dismiss, Text name) { return answer([&] { return dismiss(name); }); },
        [this](msg::retry, Text name) {
          book_->retry(name, Clock::now());
          return name;
        },
        [this](msg::adopt, Text name, const Box<NodeActor>& node) { adopt(name, *node); },
        [this](msg::stop) {
          stop_nodes();
          quit_if_done();
        },
        [this](msg::tick) { tick(); },
    };
  }

private:
  struct Running {
    NodeActor node;
    bool is_asked = false;
    bool is_draining = false;
  };

  AgentReport report() const {
    std::vector<std::string> devices{"cpu"};
    for (const DeviceName gpu : first_gpus(count_gpus())) devices.push_back(to_string(gpu));
    return {.protocol = protocol_version,
            .version = std::string(release_version()),
            .instance = instance_,
            .cores = available_cores(),
            .devices = devices,
            .memory_free = free_memory(),
            .memory_used = resident_memory(),
            .memory_alone = memory_alone_,
            .gpu_memory = gpu_memory_,
            .last_error = last_error_,
            .nodes = book_->reports(),
            .failed_stops = failed_stops_};
  }

  std::string enrol(const std::string& order) {
    if (stopping_.stop_requested()) fail(Fault::busy, "it is shutting down");
    return book_->enrol(from_text<NodeOrder>(order), Clock::now());
  }

  std::string dismiss(const std::string& name) {
    book_->dismiss(name, Clock::now());
    const auto found = running_.find(name);
    if (found != running_.end() && !std::exchange(found->second.is_draining, true)) {
      stop(found->second.node);
    }
    return name;
  }

  void adopt(const std::string& name, const NodeActor& node) {
    if (stopping_.stop_requested() || !book_->note_start(name, Clock::now())) {
      stop(node);
      return;
    }
    log::info("starting {}", name);
    running_[name] = {node};
    self_->monitor(node);
  }

  void tick() {
    if (stopping_.stop_requested()) return;
    for (const std::string& name : book_->due(Clock::now())) {
      try {
        adopt(name, spawn_node(self_->system(), book_->config_of(name)));
      } catch (const std::exception& error) {
        note_exit(name, error.what());
      }
    }
    for (auto& [name, running] : running_) {
      if (!std::exchange(running.is_asked, true)) ask_for_progress(name, running.node);
    }
    if (book_->forget_the_dismissed(Clock::now())) ::malloc_trim(0);
    tell_later(tick_period, Handle(self_), msg::tick_v);
  }

  void ask_for_progress(const std::string& name, const NodeActor& node) {
    const auto note = [this, name, node](const Box<NodeProgress>& progress) {
      const auto found = running_.find(name);
      if (found == running_.end() || found->second.node != node) return;
      found->second.is_asked = false;
      book_->note_progress(name, *progress);
    };
    ask(self_, node, note, [](const caf::error&) {}, msg::report_v);
  }

  void note_down(const caf::down_msg& down) {
    const auto found = std::ranges::find_if(
        running_, [&](const auto& each) { return each.second.node.address() == down.source; });
    if (found == running_.end()) return;
    const std::string name = found->first;
    if (down.reason && found->second.is_draining) ++failed_stops_;
    running_.erase(found);
    note_exit(name, down.reason ? explain(self_->system(), down.reason) : "");
    quit_if_done();
  }

  void note_exit(const std::string& name, const std::string& error) {
    if (error.empty()) {
      log::info("{} has stopped", name);
    } else {
      last_error_ = fmt::format("{} failed: {}", name, error);
      log::warn("{}", last_error_);
    }
    book_->note_exit(name, error, Clock::now());
  }

  static void stop(const NodeActor& node) { tell_urgently_if(true, node, msg::stop_v); }

  void stop_nodes() {
    const bool is_first_time = stopping_.request_stop();
    for (auto& [name, running] : running_) {
      if (!is_first_time || !running.is_draining) stop(running.node);
    }
  }

  void quit_if_done() {
    if (stopping_.stop_requested() && running_.empty()) self_->quit();
  }

  Handle::pointer self_;
  Box<NodeBook> book_;
  std::stop_source stopping_;
  SurveyorActor surveyor_;
  std::map<std::string, Running> running_;
  std::string last_error_;
  int failed_stops_ = 0;
  std::uint64_t instance_ = random_id();
  std::vector<std::uint64_t> gpu_memory_ = gpu_memory_at_start();
  std::uint64_t memory_alone_ = resident_memory();
};

}  // namespace

AgentActor spawn_agent(caf::actor_system& system, const Box<NodeBook>& book) {
  return spawn_shell<Agent>(system, book);
}

}  // namespace floret
