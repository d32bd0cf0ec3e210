#include "runtime/serving/session.hpp"

#include "runtime/cache/prefix_key.hpp"
#include "runtime/serving/checks.hpp"
#include "runtime/serving/peer_adapters.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_wait_for_cache = 10min;
// A client that is working takes the hint in its next reply. One that is not can replay later.
constexpr Duration idle_while_leaving = 2s;

/// Stands for whose inputs these are, and for all else that decides a step's outputs.
Key prefix_root(const PeerId& owner, const Open& open, const Arithmetic& arithmetic) {
  Key root = extend_key(owner, std::as_bytes(std::span(open.salt)));
  root = extend_key(root, open.adapter.preloaded);
  root = extend_key(root, std::as_bytes(std::span(open.adapter.keys)));
  return extend_key(
      root, fmt::format("{} {} {} {} {} {}", open.model, to_string(open.blocks), arithmetic.weights,
                        arithmetic.cache, arithmetic.device, arithmetic.kernels));
}

/// A step names only the nodes that follow. Those before are taken to be of this one's size.
int route_nodes(const Step& step, BlockRange blocks) {
  const int before = (blocks.begin + blocks.size() / 2) / blocks.size();
  return std::max(before, blocks.begin > 0 ? 1 : 0) + 1 + static_cast<int>(step.onward.size());
}

}  // namespace

Session::Session(Host& host, const Caller& owner, RequestId request, const Open& open, Time now)
    : host_(host),
      id_(open.session),
      connection_(owner.connection),
      opening_(request),
      blocks_(open.blocks),
      ticket_(host.new_ticket()),
      heard_(now),
      used_(now) {
  const NodeInfo node = host.info();
  model_ = check_hosted(node, open.model, open.blocks);
  max_batch_size_ = node.max_batch_size;
  prefix_root_ = prefix_root(owner.peer, open, node.record.arithmetic);
  check_row_count(open.rows);
  check_context(open.reserve, model_);
  lengths_.resize(open.rows);
  for (const HeldPart& part : hold_adapter(host, owner.peer, open.adapter, blocks_)) {
    adapters_.push_back(part.packed);
  }
  blocks_in_use_ = host.use(blocks_);
  // Even an empty session is charged a page, so that the cache also bounds their number.
  cache_ = host.reserve(ticket_, {blocks_, open.rows, std::max(open.reserve, 1)},
                        now + std::clamp(open.wait, Duration::zero(), longest_wait_for_cache));
}

void Session::hear(ConnectionId connection, Time now) {
  connection_ = connection;
  heard_ = now;
}

void Session::add_step(const Step& step, const std::vector<Tensor>& tensors, bool from_owner,
                       Time now) {
  if (!order_.is_new(step)) return;
  try {
    check_arrival(step, tensors);
    order_.add({step, tensors.front(), now});
  } catch (const Error&) {
    // Another node's garbage is not the owner's fault, and the owner will relay its own copy.
    if (from_owner) throw;
    return;
  }
  heard_ = used_ = now;
  start_next(now);
}

void Session::check_arrival(const Step& step, const std::vector<Tensor>& tensors) const {
  if (tensors.size() != 1) refuse("a step has one tensor, not {}", tensors.size());
  // How long each row is will be known only when the step's turn comes.
  const std::vector<int> longest(lengths_.size(), model_.context_length);
  const std::int64_t tokens = check_rows(step.rows, longest, model_);
  check_batch_size(tokens, max_batch_size_);
  check_hidden(tensors.front(), tokens, model_);
  if (!step.reorder.empty()) check_reorder(step.reorder, lengths_.size());
}

void Session::start_next(Time now) {
  if (opening_ || running_) return;
  auto next = order_.pop();
  if (!next) return;
  const Step& step = next->step;
  std::vector<int> reorder;
  if (step.reorder_number > last_reorder_) {
    last_reorder_ = step.reorder_number;
    reorder = step.reorder;
    const std::vector<int> before = lengths_;
    for (std::size_t row = 0; row < reorder.size(); ++row) lengths_[row] = before[reorder[row]];
  }
  check_rows(step.rows, lengths_, model_);
  for (const StepRow& row : step.rows) lengths_[row.row] = row.position + row.count;
  RaggedInput input{step.rows, std::move(next->input)};
  submit_rest(running_.emplace(std::move(next->step), std::move(input), next->arrival),
              std::move(reorder), now);
}

void Session::submit_rest(const Running& running, std::vector<int> reorder, Time now) {
  host_.submit(ticket_, {.rank = {inference_priority, now},
                         .pass = Pass::step,
                         .blocks = blocks_,
                         .input = running.rest.hidden,
                         .adapters = adapters_,
                         .cache = ticket_,
                         .rows = running.rest.rows,
                         .reorder = std::move(reorder),
                         .prefix_root = prefix_root_,
                         .route_nodes = route_nodes(running.step, blocks_),
                         .is_prompt = !is_short(running.step.rows),
                         .cancelled = cancel_.get_token()});
}

void Session::resume(const Outcome& outcome, Time now) {
  used_ = now;
  if (const auto request = std::exchange(opening_, std::nullopt)) {
    host_.reply(connection_, {*request, Result{}});
  } else if (running_) {
    advance(*running_, outcome, now);
  }
  start_next(now);
}

void Session::advance(Running& running, const Outcome& outcome, Time now) {
  const auto* hit = std::get_if<Reused>(&outcome);
  const Tensor& output =
      running.outputs.emplace_back(hit ? hit->output : std::get<Tensor>(outcome));
  running.has_computed |= !hit;
  if (!running.has_computed) running.reused += static_cast<std::uint32_t>(output.size(0));
  running.rest.take(static_cast<int>(output.size(0)));
  if (!running.rest.empty()) {
    submit_rest(running, {}, now);
    return;
  }
  deliver(std::move(running), now);
  running_.reset();
}

// The next node comes first: the owner's copy is only for its replay log.
void Session::deliver(Running finished, Time now) {
  Step& step = finished.step;
  const Tensor output = Tensor::concatenate(finished.outputs);
  StepDone done{.session = id_,
                .epoch = step.epoch,
                .sequence = step.sequence,
                .leaving = host_.is_leaving(blocks_),
                .took = now - finished.arrival,
                .reused = finished.reused};
  if (!step.onward.empty()) {
    const Hop next = step.onward.front();
    step.onward.erase(step.onward.begin());
    step.session = next.session;
    done.handed_on = host_.hand_on(next.node, {0, std::move(step), {output}});
  }
  host_.reply(connection_, {0, done, {output}});
}

void Session::check_still_wanted(const SessionTimeouts& timeouts, Time now) const {
  if (now - heard_ >= timeouts.client) {
    fail(Fault::gone, "the client was silent for {} (client_timeout)",
         format_duration(timeouts.client));
  }
  if (opening_ || running_) return;
  if (now - used_ >= timeouts.idle) {
    fail(Fault::gone, "the session was idle for {} (session_timeout)",
         format_duration(timeouts.idle));
  }
  if (now - used_ >= idle_while_leaving && host_.is_leaving(blocks_)) {
    fail(Fault::gone, "the node is leaving blocks {}", to_string(blocks_));
  }
}

void Session::tell_owner(const Failure& cause) {
  host_.reply(connection_,
              opening_ ? Message{*opening_, cause} : Message{0, SessionEnded{id_, cause}});
}

}  // namespace floret
