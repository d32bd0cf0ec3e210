#pragma once

#include <functional>
#include <map>
#include <string>

#include "actors/caf_idioms.hpp"
#include "runtime/cache/adapter_shelf.hpp"
#include "runtime/cache/waiting_room.hpp"
#include "runtime/cluster/messages.hpp"
#include "runtime/node/lookout.hpp"
#include "runtime/node/pending.hpp"
#include "runtime/scheduling/task.hpp"

// Every actor of a node and of an agent, and all that each can be told.
//
//   transport ─► handler ─► pool ─► (staging) ─► device
//       ▲         │  ▲                             │
//       └─ sender ┘  └──────────── outcome ────────┘

// NOLINTNEXTLINE(readability-identifier-naming): CAF makes a type of the name
CAF_BEGIN_TYPE_ID_BLOCK(floret, caf::first_custom_type_id)
CAF_ADD_ATOM(floret, floret::msg, adopt, "adopt")
CAF_ADD_ATOM(floret, floret::msg, announce, "announce")
CAF_ADD_ATOM(floret, floret::msg, children, "children")
CAF_ADD_ATOM(floret, floret::msg, choose, "choose")
CAF_ADD_ATOM(floret, floret::msg, close, "close")
CAF_ADD_ATOM(floret, floret::msg, dismiss, "dismiss")
CAF_ADD_ATOM(floret, floret::msg, enrol, "enrol")
CAF_ADD_ATOM(floret, floret::msg, experts, "experts")
CAF_ADD_ATOM(floret, floret::msg, failed, "failed")
CAF_ADD_ATOM(floret, floret::msg, finished, "finished")
CAF_ADD_ATOM(floret, floret::msg, join, "join")
CAF_ADD_ATOM(floret, floret::msg, load, "load")
CAF_ADD_ATOM(floret, floret::msg, loaded, "loaded")
CAF_ADD_ATOM(floret, floret::msg, look, "look")
CAF_ADD_ATOM(floret, floret::msg, measure, "measure")
CAF_ADD_ATOM(floret, floret::msg, open, "open")
CAF_ADD_ATOM(floret, floret::msg, published, "published")
CAF_ADD_ATOM(floret, floret::msg, ready, "ready")
CAF_ADD_ATOM(floret, floret::msg, report, "report")
CAF_ADD_ATOM(floret, floret::msg, restage, "restage")
CAF_ADD_ATOM(floret, floret::msg, retry, "retry")
CAF_ADD_ATOM(floret, floret::msg, run, "run")
CAF_ADD_ATOM(floret, floret::msg, save, "save")
CAF_ADD_ATOM(floret, floret::msg, stop, "stop")
CAF_ADD_ATOM(floret, floret::msg, survey, "survey")
CAF_ADD_ATOM(floret, floret::msg, tick, "tick")
CAF_ADD_ATOM(floret, floret::msg, watch, "watch")
CAF_END_TYPE_ID_BLOCK(floret)  // NOLINT(readability-identifier-naming)

namespace floret {

class Block;

struct LoadedBlock {
  std::shared_ptr<const Block> weights;
  std::map<std::string, HeldPart> adapters;  ///< Its part of each preloaded one, by digest.
};

using Uids = std::set<ExpertUid>;
using Children = std::multimap<std::string, caf::actor>;

/// One peer's requests and inference sessions.
using HandlerActor = caf::typed_actor<
    // From the transport; urgent for a decode step or a cancel.
    Told<Box<Pending>>,
    // What became of a task, or of a request for room in the cache.
    Told<msg::finished, Ticket, Box<Outcome>>,
    // Ends the sessions whose time is up.
    Told<msg::tick>>;

/// Encodes large replies, so that neither the device nor a handler has to.
using SenderActor = caf::typed_actor<Told<Box<Pending>>>;

/// A bounded queue of tasks, which keeps its best batches staged.
using PoolActor = caf::typed_actor<
    // Urgent for a decode step.
    Told<Box<Task>>,
    // The device has made room.
    Told<msg::restage>,
    // A small batch has waited long enough.
    Told<msg::tick>,
    // Logs the rates since the last time.
    Told<msg::report>>;

/// All computing, on a thread of its own. Each of a node's devices has two: one runs inference and
/// owns the KV cache, and one trains in the time that this leaves.
using DeviceActor = caf::typed_actor<
    // Runs the most urgent staged batch, and then asks itself for the next.
    Told<msg::run>,
    // Promises a session room, now or when there is some.
    Told<msg::open, Box<CacheRequest>>,
    // Takes that room back.
    Told<msg::close, CacheId>,
    // Turns away those who have waited too long.
    Told<msg::tick>>;

/// One hosted block's weights, and its forward and backward pools.
using BlockActor = caf::typed_actor<Asked<Box<Children>, msg::children>>;

/// One hosted expert's forward and backward pools, and its checkpoints.
using ExpertActor = caf::typed_actor<
    // Its pools.
    Asked<Box<Children>, msg::children>,
    // Has a loader save it, every checkpoint_period.
    Told<msg::tick>>;

/// The node's signed, expiring record in the DHT, and the listings of its experts.
using AnnouncerActor = caf::typed_actor<
    // Publishes it now, and calls back once others have stored it.
    Told<msg::announce, Box<std::function<void()>>>,
    // Publishes it every update_period.
    Told<msg::tick>>;

/// Reading and writing checkpoints, which can take minutes. It has a thread of its own.
using LoaderActor = caf::typed_actor<
    // Opens the model, plans its memory, and describes it in the node's status.
    Asked<Box<ModelCard>, msg::open, std::string>,
    // Downloads and packs one block, with its parts of the preloaded adapters.
    Asked<Box<const LoadedBlock>, msg::load, int>,
    // Blocks a second, measured on those that are loaded.
    Asked<float, msg::measure, Box<BlockRange>>,
    // Readies the experts' module and checkpoint_dir, and says which are saved there.
    Asked<Box<Uids>, msg::open, msg::experts>,
    // Makes or restores these.
    Asked<Box<Uids>, msg::load, Box<Uids>>,
    // Saves one, if it has learnt.
    Asked<bool, msg::save, Box<ExpertUid>>>;

/// A Lookout, whose calls wait on the network. It has a thread of its own.
using LookoutActor = caf::typed_actor<
    // The model to open.
    Asked<std::string, msg::join>,
    // The first range.
    Asked<Box<BlockRange>, msg::choose>,
    // The uids to host, given those that are saved.
    Asked<Box<Uids>, msg::choose, Box<Uids>>,
    // Stays in touch, and perhaps claims a better range if that is allowed.
    Asked<Box<Lookout::Report>, msg::look, bool>>;

/// The supervisor of all the others. It exits normally when stopped, and otherwise with the cause.
using NodeActor = caf::typed_actor<
    // Sends the watcher (ready, address, first block, end block), at the start and after each move.
    Told<msg::watch, caf::actor>,
    // Drains and exits. A second one does not wait for clients.
    Told<msg::stop>,
    // How far it has got.
    Asked<Box<NodeProgress>, msg::report>,
    // The actors that it supervises, by name.
    Asked<Box<Children>, msg::children>,
    // From the transport: the first request of a peer that has no handler yet.
    Told<Box<Pending>>,
    // From a block.
    Told<msg::loaded, int>, Told<msg::failed, int, Box<Error>>,
    // From an expert whose pools have started.
    Told<msg::loaded, msg::experts>,
    // From the announcer: others have stored the announcement with this number.
    Told<msg::published, std::uint64_t>,
    // Its own clock.
    Told<msg::tick>>;

/// Opens and measures models for an agent, which can take minutes. It has a thread of its own.
using SurveyorActor = caf::typed_actor<Asked<std::string, msg::survey, std::string>>;

/// Keeps a machine's nodes running. What it is asked crosses the network, so that is all text:
/// names, configs, and the JSON of runtime/cluster/messages.hpp.
using AgentActor = caf::typed_actor<
    // An AgentReport.
    Asked<std::string, msg::report>,
    // A Survey, for a config.
    Asked<std::string, msg::survey, std::string>,
    // Takes a NodeOrder, and gives the config to spawn it from.
    Asked<std::string, msg::enrol, std::string>,
    // Drains a node and forgets it; or restarts a failed one now. Each answers with the name.
    Asked<std::string, msg::dismiss, std::string>, Asked<std::string, msg::retry, std::string>,
    // From this process: a node that an operator has spawned, with its name.
    Told<msg::adopt, std::string, Box<NodeActor>>,
    // Drains the nodes, without forgetting them, and exits. A second one does not wait for clients.
    Told<msg::stop>,
    // Its own clock.
    Told<msg::tick>>;

}  // namespace floret
