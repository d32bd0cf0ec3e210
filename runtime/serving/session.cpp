#include "runtime/serving/session.hpp"

#include <algorithm>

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

/// Its output is as large as its input.
std::size_t bytes_to_hold(const Step& step, const Tensor& input) {
  std::size_t bytes = 2 * input.bytes().size() + std::span(step.rows).size_bytes();
  for (const Hop& hop : step.onward) bytes += sizeof hop + hop.node.address.host.size();
  return bytes;
}

}  // namespace

Session::Session(Host& host, const Caller& owner, RequestId request, const Open& open, Time now)
    : host_(host),
      owner_(owner.peer),
      id_(open.session),
      connection_(owner.connection),
      opening_(request),
      blocks_(open.blocks),
      reserve_by_(now + std::clamp(open.wait, Duration::zero(), longest_wait_for_cache)),
      heard_(now),
      used_(now) {
  const NodeInfo node = host.info();
  model_ = check_hosted(node, open.model, open.blocks);
  max_batch_size_ = node.max_batch_size;
  check_row_count(open.rows);
  check_context(open.reserve, model_);
  lengths_.resize(open.rows);
  const Key root = prefix_root(owner.peer, open, node.record.arithmetic);
  const std::vector<HeldPart> parts = hold_adapter(host, owner.peer, open.adapter, blocks_);
  for (const auto& [device, blocks] : host.split(blocks_)) {
    Stage& stage = stages_.emplace_back(host.new_ticket(), blocks);
    stage.prefix_root = extend_key(root, to_string(blocks));
    for (int block = blocks.begin; block < blocks.end && !parts.empty(); ++block) {
      stage.adapters.push_back(parts[block - blocks_.begin].packed);
    }
    // Even an empty session is charged a page, so that the cache also bounds their number.
    unreserved_[device][stage.ticket] = {blocks, open.rows, std::max(open.reserve, 1)};
  }
  blocks_in_use_ = host.use(blocks_);
  reserve_next();
}

// Every session asks the devices in one order, and each just once, so none wait for each other.
void Session::reserve_next() {
  auto next = unreserved_.extract(unreserved_.begin());
  caches_.push_back(
      host_.reserve(stages_.front().ticket, next.key(), std::move(next.mapped()), reserve_by_));
}

bool Session::owns(Ticket ticket) const {
  return std::ranges::find(stages_, ticket, &Stage::ticket) != stages_.end();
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
    Lease memory = host_.request_memory().claim(owner_, bytes_to_hold(step, tensors.front()));
    order_.add({step, tensors.front(), now, std::move(memory)});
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
  if (opening_ || stages_.front().passage) return;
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
  Running running{std::move(next->step), next->arrival, std::move(reorder),
                  std::vector<bool>(next->input.size(0), true), std::move(next->memory)};
  enter(stages_.front(), std::move(running), std::move(next->input), now);
}

void Session::enter(Stage& stage, Running running, Tensor input, Time now) {
  RaggedInput rest{running.step.rows, std::move(input)};
  submit_rest(stage, stage.passage.emplace(std::move(running), std::move(rest)), now);
}

void Session::submit_rest(const Stage& stage, const Passage& passage, Time now) {
  const Running& running = passage.running;
  const int further_stages = static_cast<int>(stages_.size()) - 1;
  host_.submit(stage.ticket,
               {.rank = {inference_priority, now},
                .pass = Pass::step,
                .blocks = stage.blocks,
                .input = passage.rest.hidden,
                .adapters = stage.adapters,
                .cache = stage.ticket,
                .rows = passage.rest.rows,
                .reorder = passage.answered == 0 ? running.reorder : std::vector<int>(),
                .prefix_root = stage.prefix_root,
                .route_nodes = route_nodes(running.step, blocks_) + further_stages,
                .is_onward = &stage != &stages_.front(),
                .is_prompt = !is_short(running.step.rows),
                .cancelled = cancel_.get_token()});
}

void Session::resume(Ticket ticket, const Outcome& outcome, Time now) {
  used_ = now;
  Stage& stage = *std::ranges::find(stages_, ticket, &Stage::ticket);
  if (!unreserved_.empty()) {
    reserve_next();
  } else if (const auto request = std::exchange(opening_, std::nullopt)) {
    host_.reply(connection_, {*request, Result{}});
  } else if (stage.passage) {
    advance(stage, *stage.passage, outcome, now);
    move_finished_on(now);
  }
  start_next(now);
}

void Session::advance(const Stage& stage, Passage& passage, const Outcome& outcome, Time now) {
  const auto* hit = std::get_if<Reused>(&outcome);
  const Tensor& output =
      passage.outputs.emplace_back(hit ? hit->output : std::get<Tensor>(outcome));
  if (!hit)
    std::fill_n(passage.running.is_reused.begin() + passage.answered, output.size(0), false);
  passage.answered += static_cast<std::uint32_t>(output.size(0));
  passage.rest.take(static_cast<int>(output.size(0)));
  if (!passage.rest.empty()) submit_rest(stage, passage, now);
}

// From the last stage back, since each makes room for the one before.
void Session::move_finished_on(Time now) {
  Stage* next = nullptr;
  for (auto stage = stages_.rbegin(); stage != stages_.rend(); next = &*stage++) {
    std::optional<Passage>& passage = stage->passage;
    if (!passage || !passage->rest.empty() || (next && next->passage)) continue;
    Running running = std::move(passage->running);
    Tensor output = Tensor::concatenate(passage->outputs);
    passage.reset();
    if (next) {
      enter(*next, std::move(running), std::move(output), now);
    } else {
      deliver(std::move(running), output, now);
    }
  }
}

// The next node comes first: the owner's copy is only for its replay log.
void Session::deliver(Running finished, const Tensor& output, Time now) {
  Step& step = finished.step;
  const std::vector<bool>& is_reused = finished.is_reused;
  if (const auto tokens = std::ranges::count(is_reused, true)) host_.note_reused(tokens);
  const auto first_computed = std::ranges::find(is_reused, false);
  StepDone done{.session = id_,
                .epoch = step.epoch,
                .sequence = step.sequence,
                .leaving = host_.is_leaving(blocks_),
                .took = now - finished.arrival,
                .reused = static_cast<std::uint32_t>(first_computed - is_reused.begin())};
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
  const auto is_busy = [](const Stage& stage) { return stage.passage.has_value(); };
  if (opening_ || std::ranges::any_of(stages_, is_busy)) return;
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
