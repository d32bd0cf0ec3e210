#pragma once

#include <deque>

#include "runtime/remote/node_session.hpp"
#include "runtime/remote/replay_log.hpp"

namespace floret {

/// One attempt to take inputs through a chain of nodes, in chunks that overlap across them.
/// The nodes hand each chunk on by themselves; where one cannot, the client relays it.
class Pipeline {
public:
  /// A chunk that has passed the whole chain.
  struct Passed {
    std::vector<StepRow> rows;
    /// Its input to each node, then the last one's output.
    std::vector<Tensor> boundaries;
    /// What each node says that it took, and the time until the last one's output was here.
    std::vector<Duration> took;
    Duration round{};
    /// How many of its first row's first tokens all the nodes had in their prefix caches.
    int reused = 0;
  };

  /// `first` gives every step its owner and epoch, and the first step its reorder.
  Pipeline(std::vector<NodeSession*> chain, Inbox& inbox, Step first, int longest_chunk,
           Duration hung_after);

  /// It follows the inputs before it, and shares no chunk with them. This does not wait.
  void push(RaggedInput input);
  bool empty() const { return flights_.empty(); }
  /// Waits for the oldest chunk. Throws NodeError as soon as a node fails.
  Passed pop(const std::stop_token& stop);

private:
  struct Flight {
    Step step;
    std::vector<Tensor> boundaries;  // Checked so far, so the next node to hear from is the last.
    std::vector<std::optional<Inbox::Arrival>> replies;
    Time launched = Clock::now();
    Time relay_at = Time::max();

    std::size_t awaited() const { return boundaries.size() - 1; }
    /// A later node's reply has come before the awaited one.
    bool is_overtaken() const;
  };

  int chunk_tokens_for(std::int64_t tokens) const;
  void fill_window();
  void launch(RaggedInput chunk);
  void send(Flight& flight);
  void accept(Inbox::Arrival arrival);
  void advance(Flight& flight);
  void await_news();

  std::vector<NodeSession*> chain_;
  Inbox& inbox_;
  Step next_;
  int longest_chunk_;
  Duration hung_after_;
  Time progressed_ = Clock::now();
  std::deque<RaggedInput> unsent_;
  std::deque<Flight> flights_;
};

}  // namespace floret
