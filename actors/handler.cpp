#include <algorithm>

#include "actors/node_context.hpp"
#include "kernels/experts/expert.hpp"
#include "runtime/serving/peer_service.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration retire_after = 1min;
// Longer than it takes a connection to fail.
constexpr Duration dial_back_timeout = 4s;
constexpr std::size_t bytes_of_an_errand = 2048;

/// Such a tensor is encoded sooner than it could be handed to another thread.
bool is_small(const Tensor& tensor) { return tensor.bytes().size() < (64U << 10U); }

class Handler final : Host {
public:
  using Handle = HandlerActor;

  Handler(Handle::pointer self, Context context, const PeerId& peer)
      : self_(self),
        context_(std::move(context)),
        peer_(peer),
        service_(*this, peer, {context_->config.session_timeout, context_->config.client_timeout}) {
  }
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  ~Handler() override { context_->roster->handlers.erase(peer_); }

  Handle::behavior_type behavior() {
    return {
        [this](const Box<Pending>& request) {
          heard_ = Clock::now();
          service_.receive(request->caller, request->message, heard_);
          request->dealt_with();
        },
        [this](msg::finished, Ticket ticket, const Box<Outcome>& outcome) {
          const auto* error = std::get_if<Error>(outcome.get());
          if (error && error->fault() == Fault::internal) {
            context_->status.note_error(fmt::format("a batch failed: {}", error->what()));
          }
          service_.finish(ticket, std::move(*outcome), Clock::now());
        },
        [this](msg::tick) {
          service_.expire(Clock::now());
          const bool is_idle = service_.sessions() + service_.jobs() == 0;
          if (is_idle && Clock::now() - heard_ > retire_after) self_->quit();
        },
    };
  }

private:
  NodeInfo info() const override { return context_->info(); }
  bool is_leaving(BlockRange blocks) const override { return context_->status.is_leaving(blocks); }
  Lease use(BlockRange blocks) override { return context_->status.use(blocks); }
  Ticket new_ticket() override { return ++context_->last_ticket; }

  std::vector<DeviceRange> split(BlockRange blocks) const override {
    return context_->roster->shares.split(blocks);
  }

  ExpertList experts() const override {
    ExpertList list;
    for (const ExpertUid& uid : context_->status.experts()) list.updates[uid] = 0;
    const auto roster = context_->roster.lock();
    for (const auto& [uid, hosted] : roster->experts) list.updates[uid] = hosted.module->updates();
    return list;
  }

  void submit(Ticket ticket, Task task) override {
    const bool urgent = task.is_decode();
    const PoolActor pool = pool_for(task);
    task.owner = peer_;
    task.done = completion(ticket, urgent);
    task.submitted = Clock::now();
    if (urgent) {
      tell_at_once(pool, box(std::move(task)));
    } else {
      tell(pool, box(std::move(task)));
    }
  }

  Lease reserve(Ticket ticket, int index, CacheClaims claims, Time deadline) override {
    const DeviceActor device = context_->find(index, &Crew::device);
    // A busy device reads no mail, and a peer could open and close sessions without end meanwhile.
    const Lease in_the_mail = request_memory().claim(peer_, bytes_of_an_errand);
    tell(device, msg::open_v,
         box(CacheRequest{claims, deadline, completion(ticket, false, in_the_mail), peer_}));
    return {this, [device, claims](void*) {
              for (const auto& [id, claim] : claims) tell(device, msg::close_v, id);
            }};
  }

  void note_reused(std::uint64_t tokens) override {
    context_->status.update([&](NodeInfo& info) { info.reused_tokens += tokens; });
  }

  const RequestMemory& request_memory() override { return context_->network->request_memory; }
  Guarded<AdapterShelf>& adapter_shelf() override { return context_->adapter_shelf; }
  Guarded<ActivationCache>& activation_cache() override { return context_->activation_cache; }

  HeldPart pack_adapter(int block, const AdapterPart& part) override {
    return context_->model_for(block).pack_adapter(block, part);
  }

  HeldPart preloaded_adapter(const std::string& digest, int block) override {
    const auto loaded = context_->block(block).loaded;
    const auto part = loaded->adapters.find(digest);
    if (part == loaded->adapters.end()) fail(Fault::gone, "this node lacks the adapter {}", digest);
    return part->second;
  }

  void reply(ConnectionId connection, Message message) override {
    const auto* ended = message.as<SessionEnded>();
    if (const Failure* failure = ended ? &ended->cause : message.as<Failure>()) {
      context_->metrics.note_error(failure->fault);
    }
    message.encoding = context_->config.compression;
    if (std::ranges::all_of(message.tensors, is_small)) {
      context_->network->transport.reply(connection, Parcel(message));
      return;
    }
    const auto turn = static_cast<int>(++large_replies_ % context_->config.sender_threads);
    const SenderActor sender = context_->roster->senders[turn];
    Lease memory = request_memory().note(peer_, bytes_in(message.tensors));
    tell(sender, std::make_shared<Pending>(context_->network, Caller{peer_, connection},
                                           std::move(message), std::move(memory)));
  }

  bool hand_on(const Endpoint& node, const Message& message) override {
    Message compressed = message;
    compressed.encoding = context_->config.compression;
    return context_->network->transport.send_if_linked(node, Parcel(compressed));
  }

  void dial_back(const Caller& caller, RequestId request, const Address& address) override {
    NodeNetwork& network = *context_->network;
    network.rpc.call({address, caller.peer}, {0, InfoRequest{}}, dial_back_timeout,
                     [&network, caller, request](const Message& answer) {
                       const auto* failure = answer.as<Failure>();
                       const Body verdict =
                           failure ? Body(Failure{Fault::mistake, failure->message}) : Result{};
                       network.transport.reply(caller.connection, Parcel({request, verdict}));
                     });
  }

  PoolActor pool_for(const Task& task) const {
    if (task.pass == Pass::step) {
      return context_->find(context_->device_of(task.blocks.begin), &Crew::inference);
    }
    if (task.expert) return context_->expert(*task.expert).pools.of(task.pass);
    return context_->block(task.blocks.begin).pools.of(task.pass);
  }

  Completion completion(Ticket ticket, bool urgent, const Lease& held = {}) const {
    return Completion([handler = Handle(self_), ticket, urgent, held](Outcome outcome) {
      // An output comes from the device, between two batches. An error may come from under a lock.
      const auto* output = std::get_if<Tensor>(&outcome);
      if (urgent && output && is_small(*output)) {
        tell_at_once(handler, msg::finished_v, ticket, box(std::move(outcome)));
      } else {
        tell_urgently_if(urgent, handler, msg::finished_v, ticket, box(std::move(outcome)));
      }
    });
  }

  Handle::pointer self_;
  Context context_;
  PeerId peer_;
  Time heard_ = Clock::now();
  std::uint64_t large_replies_ = 0;
  PeerService service_;
};

struct Sender {
  using Handle = SenderActor;

  explicit Sender(Handle::pointer) {}

  static Handle::behavior_type behavior() {
    return {[](const Box<Pending>& reply) { reply->send_as_reply(); }};
  }
};

}  // namespace

HandlerActor spawn_handler(caf::actor_system& system, const Context& context, const PeerId& peer) {
  return spawn_shell<Handler>(system, context, peer);
}

SenderActor spawn_sender(caf::actor_system& system) { return spawn_shell<Sender>(system); }

}  // namespace floret
