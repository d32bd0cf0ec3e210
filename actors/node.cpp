#include "actors/node.hpp"

#include "actors/hosting.hpp"
#include "kernels/experts/expert_keeper.hpp"
#include "runtime/metrics/metrics_server.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration tick_period = 250ms;
constexpr std::size_t max_peers = 1024;
constexpr std::size_t max_watchers = 16;
// The DHT waits far longer on members that have died.
constexpr Duration longest_wait_to_publish = 2s;

/// False, and the request is left, if that peer has no handler yet.
bool hand_to_handler(NodeContext& context, const Box<Pending>& request) {
  HandlerActor handler;
  {
    const auto roster = context.roster.lock();
    const auto found = roster->handlers.find(request->concerns());
    if (found == roster->handlers.end()) return false;
    handler = found->second;
  }
  if (request->is_urgent()) {
    tell_at_once(handler, request);
  } else {
    tell(handler, request);
  }
  return true;
}

std::unique_ptr<http::Server> open_metrics(NodeContext& context) {
  const auto& address = context.config.metrics;
  if (!address) return nullptr;
  return serve_metrics(*address, context.metrics, [&context] { return context.readings(); });
}

class Node {
public:
  using Handle = NodeActor;

  Node(Handle::pointer self, const std::string& config)
      : self_(self),
        context_(std::make_shared<NodeContext>(NodeConfig::parse(config))),
        metrics_server_(open_metrics(*context_)),
        children_(self, std::bind_front(&NodeContext::note_crash, context_)),
        hosting_(self, context_, children_,
                 {.on_serving = [this](BlockRange blocks) { begin_serving(blocks); },
                  .on_failure = [this](const Error& error) { abandon(error); }}) {
    context_->roster->node = Handle(self);
    on_down(self, [this](const caf::down_msg& down) { note_down(down); });
    start_child("announcer", &Roster::announcer, spawn_announcer);
    start_child("lookout", &Roster::lookout, spawn_lookout);
    start_child("loader", &Roster::loader, spawn_loader);
    if (context_->config.experts.checkpoint_dir) start_child("saver", &Roster::saver, spawn_loader);
    start_senders();
    start_transport();
    tick();
  }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  ~Node() {
    context_->stopping.request_stop();
    // Handlers run on the transport's thread too, which must not be the last to hold the context.
    context_->network->transport.stop();
    // Handles keep actors alive, and actors keep the context alive.
    const Roster released = std::exchange(*context_->roster.lock(), {});
  }

  Handle::behavior_type behavior() {
    return {
        [this](msg::watch, const caf::actor& watcher) { add_watcher(watcher); },
        [this](msg::stop) { stop(); },
        [this](msg::report) { return box(progress()); },
        [this](msg::children) { return box(children_.children()); },
        [this](const Box<Pending>& request) { admit(request); },
        [this](msg::loaded, int block) { hosting_.note_loaded(block); },
        [this](msg::failed, int block, const Box<Error>& error) {
          hosting_.note_failed(block, *error);
        },
        [this](msg::loaded, msg::experts) { hosting_.note_expert_started(); },
        [this](msg::published, std::uint64_t number) {
          if (number == announcements_) finish_announcing();
        },
        [this](msg::tick) { tick(); },
    };
  }

private:
  template <class Child>
  void start_child(std::string name, Child Roster::* job,
                   Child (*spawn)(caf::actor_system&, const Context&)) {
    children_.start(std::move(name), [this, job, spawn] {
      const Child child = spawn(self_->system(), context_);
      return (*context_->roster.lock()).*job = child;
    });
  }

  void start_senders() {
    for (int index = 0; index < context_->config.sender_threads; ++index) {
      children_.start("sender", [this, index] {
        const SenderActor sender = spawn_sender(self_->system());
        return context_->roster->senders[index] = sender;
      });
    }
  }

  // A request goes from the transport's thread straight to its handler, once there is one.
  void start_transport() {
    Transport::Events events = context_->network->rpc.events();
    events.on_request = [&context = *context_](const Caller& from, Message message, Permit permit) {
      const auto request =
          std::make_shared<Pending>(context.network, from, std::move(message), std::move(permit));
      if (!hand_to_handler(context, request)) tell(context.find(&Roster::node), request);
    };
    context_->network->transport.start(std::move(events));
  }

  void admit(const Box<Pending>& request) {
    const PeerId peer = request->concerns();
    if (hand_to_handler(*context_, request) || closing_ || peer != request->caller.peer) return;
    if (context_->roster->handlers.size() >= max_peers) {
      context_->metrics.note_error(Fault::busy);
      request->turn_away({Fault::busy, fmt::format("busy: a node serves {} peers", max_peers)});
      return;
    }
    const auto spawn = [this, peer] {
      const HandlerActor handler = spawn_handler(self_->system(), context_, peer);
      return context_->roster->handlers[peer] = handler;
    };
    // One that crashes comes back with the peer's next request.
    children_.start("handler", spawn, Supervisor::OnCrash::forget);
    hand_to_handler(*context_, request);
  }

  void tick() {
    if (closing_) return;
    const auto handlers = context_->roster->handlers;
    for (const auto& [peer, handler] : handlers) tell(handler, msg::tick_v);
    for (const auto& [index, crew] : context_->find(&Roster::crews)) tell(crew.device, msg::tick_v);
    context_->activation_cache->expire(Clock::now());
    hosting_.advance();
    if (after_announcing_ && Clock::now() >= announce_by_) finish_announcing();
    close_if_drained();
    tell_later(tick_period, Handle(self_), msg::tick_v);
  }

  void announce_and_then(std::function<void()> next) {
    after_announcing_ = std::move(next);
    announce_by_ = Clock::now() + longest_wait_to_publish;
    context_->announce([node = Handle(self_), number = ++announcements_] {
      tell(node, msg::published_v, number);
    });
  }

  void finish_announcing() {
    if (const auto next = std::exchange(after_announcing_, nullptr)) next();
  }

  void begin_serving(BlockRange blocks) {
    announce_and_then([this, blocks] {
      serving_ = blocks;
      for (const caf::actor& watcher : watchers_) report_ready(watcher, blocks);
    });
  }

  void add_watcher(const caf::actor& watcher) {
    if (watchers_.size() == max_watchers) watchers_.erase(watchers_.begin());
    watchers_.push_back(watcher);
    if (serving_) report_ready(watcher, *serving_);
  }

  void report_ready(const caf::actor& watcher, BlockRange blocks) const {
    tell(watcher, msg::ready_v, to_string(context_->network->endpoint.address), blocks.begin,
         blocks.end);
  }

  NodeProgress progress() const {
    const NodeInfo info = context_->status.info(Clock::now());
    return {.ready = serving_ && info.record.state == NodeState::online,
            .loaded_blocks = hosting_.loaded_blocks(),
            .digest = info.record.model ? info.record.model->digest : "",
            .weights = info.record.arithmetic.weights,
            .last_error = info.last_error};
  }

  void stop() {
    if (!context_->stopping.request_stop()) {
      close();
      return;
    }
    log::info("leaving the swarm");
    context_->status.update([](NodeInfo& info) { info.record.state = NodeState::leaving; });
    drain_by_ = Clock::now() + (failure_ ? 0s : context_->config.drain_timeout);
    announce_and_then([this] { close_if_drained(); });
  }

  void abandon(const Error& error) {
    context_->status.note_error(error.what());
    if (!failure_) failure_ = to_caf(error);
    stop();
  }

  void close_if_drained() {
    if (!drain_by_ || after_announcing_) return;
    if (Clock::now() >= *drain_by_ || !context_->status.is_used_beyond({})) close();
  }

  void close() {
    closing_ = true;
    children_.stop_all();
  }

  void note_down(const caf::down_msg& down) {
    try {
      children_.handle(down);
    } catch (const Error& error) {
      abandon(error);
    }
    if (!closing_ || !children_.empty()) return;
    save_experts();
    self_->quit(failure_);
  }

  // Last of all, when no device is left to train them further.
  void save_experts() try {
    if (const auto keeper = context_->find(&Roster::keeper)) keeper->save_all();
  } catch (const Error& error) {
    if (failure_) log::warn("{}", error.what());
    if (!failure_) failure_ = to_caf(error);
  }

  Handle::pointer self_;
  Context context_;
  std::unique_ptr<http::Server> metrics_server_;
  Supervisor children_;
  Hosting hosting_;

  std::vector<caf::actor> watchers_;
  std::optional<BlockRange> serving_;

  std::uint64_t announcements_ = 0;
  std::function<void()> after_announcing_;
  Time announce_by_;

  std::optional<Time> drain_by_;
  bool closing_ = false;
  caf::error failure_;
};

}  // namespace

NodeActor spawn_node(caf::actor_system& system, const std::string& config) {
  return spawn_shell<Node>(system, config);
}

}  // namespace floret
