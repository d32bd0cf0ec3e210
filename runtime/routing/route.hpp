#pragma once

#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "runtime/wire/message.hpp"

namespace floret {

/// A node that has answered, as a client sees it.
struct Peer {
  NodeInfo info;
  Duration round_trip{};
  /// It failed lately, so it is used only when nobody else has the blocks.
  bool banned = false;
};

struct Leg {
  NodeInfo node;
  BlockRange blocks;
};

/// How a leg computes one of its blocks. Only the last one's output meets the wire's rounding.
Arithmetic arithmetic_of(const Leg& leg, int block);

/// Whether `later` computes exactly what `first` did for the blocks that they share.
bool gives_same_bits(const Leg& first, const Leg& later);

struct Route {
  std::vector<Leg> legs;
  /// It uses a node that is banned, is short of cache, or has other arithmetic than was wanted.
  bool is_makeshift = false;
};

struct RouteRequest {
  std::string model;  ///< Its digest.
  BlockRange blocks;
  /// The one weight type to keep to. Without it, any one type; with `allow_mixed`, any at all.
  std::optional<std::string> weights;
  bool allow_mixed = false;
  /// What each of the blocks has been computed with so far, if it has.
  std::vector<Arithmetic> arithmetic;
  std::size_t pages_per_block = 0;
  /// One that the nodes must have preloaded.
  std::optional<NamedAdapter> adapter;
};

/// The least predicted time for a token. A leg may be any part of a node's range.
std::optional<Route> fastest_route(std::span<const Peer> peers, const RouteRequest& request);

/// Draws each node in proportion to its throughput, so that training spreads over replicas.
std::optional<Route> spread_route(std::span<const Peer> peers, const RouteRequest& request,
                                  std::mt19937_64& random);

/// The blocks that no online peer serves, in `weights` if that is given.
std::vector<BlockRange> missing_blocks(std::span<const Peer> peers, const RouteRequest& request,
                                       const std::optional<std::string>& weights);

}  // namespace floret
