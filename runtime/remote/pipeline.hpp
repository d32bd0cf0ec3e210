#pragma once

#include <deque>
#include <functional>

#include "runtime/remote/node_session.hpp"
#include "runtime/remote/replay_log.hpp"

namespace floret {

/// One attempt to take some input through a chain of nodes, in chunks that overlap across them.
/// The nodes hand each chunk on by themselves; where one cannot, the client relays it.
class Pipeline {
public:
  /// A chunk that has passed the whole chain: its input to each node, then the last one's output.
  using Commit = std::function<void(const std::vector<StepRow>&, std::span<const Tensor>)>;

  /// `first` gives every step its owner and epoch, and the first step its reorder.
  Pipeline(std::vector<NodeSession*> chain, Inbox& inbox, Step first, Duration hung_after);

  /// Commits chunks in order. Throws NodeError as soon as a node fails.
  void run(RaggedInput input, int chunk_tokens, const Commit& commit);

private:
  struct Flight {
    Step step;
    std::vector<Tensor> boundaries;  // Checked so far, so the next node to hear from is the last.
    std::vector<std::optional<Message>> replies;
    Time relay_at = Time::max();

    std::size_t awaited() const { return boundaries.size() - 1; }
  };

  void launch(RaggedInput chunk);
  void send(Flight& flight);
  void accept(Message message);
  void advance(Flight& flight);
  void await_news();

  std::vector<NodeSession*> chain_;
  Inbox& inbox_;
  Step next_;
  Duration hung_after_;
  Time progressed_ = Clock::now();
  std::deque<Flight> flights_;
};

}  // namespace floret
