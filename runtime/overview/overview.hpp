#pragma once

#include "runtime/routing/node_table.hpp"

namespace floret {

/// A swarm as people are shown it, by `floret status` and by the web page.
struct Overview {
  struct Node {
    /// Of one that does not answer, only the record and the name.
    NodeInfo info;
    Duration round_trip{};
    /// Why it does not answer.
    std::optional<std::string> silence;

    /// joining, online or leaving; once it is silent, left or lost.
    std::string_view state() const;
    /// From 0 to 1, while it is joining and has blocks to load.
    std::optional<double> progress() const;
    bool is_online() const { return !silence && info.record.state == NodeState::online; }
  };

  struct Model {
    ModelCard card;
    std::vector<Node> nodes;  ///< In order of their first blocks.

    /// How many online nodes serve each block.
    std::vector<int> coverage() const;
    std::vector<BlockRange> gaps() const;
  };

  std::vector<Model> models;
  std::vector<Node> others;  ///< Those without a model: bootstrap peers and hosts of experts.

  static Overview of(std::span<const Peer> peers,
                     std::span<const NodeTable::Unreachable> unreachable = {});
};

}  // namespace floret
