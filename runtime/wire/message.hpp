#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "runtime/adapter/adapter.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/tensor.hpp"
#include "runtime/base/units.hpp"
#include "runtime/cache/pages.hpp"
#include "runtime/experts/expert_schema.hpp"
#include "runtime/experts/expert_uid.hpp"
#include "runtime/wire/encoding.hpp"
#include "runtime/wire/record.hpp"

// Messages as checked, typed values. schemas/wire.fbs explains each field.
namespace floret {

using RequestId = std::uint64_t;
using SessionId = std::uint64_t;

struct Failure {
  Fault fault = Fault::internal;
  std::string message;

  static Failure of(const std::exception& cause) { return {as_error(cause).fault(), cause.what()}; }
};

struct Result {};

struct InfoRequest {};

struct NamedAdapter {
  std::string name;
  std::string digest;

  bool operator==(const NamedAdapter&) const = default;
};

struct NodeInfo {
  static constexpr std::size_t longest_error = 500;
  static constexpr std::size_t longest_name = 64;

  NodeRecord record;
  Duration record_lasts{};
  TensorHeader hidden;
  int max_batch_size = 0;
  std::uint64_t cache_size = 0;
  std::uint64_t cache_free = 0;
  std::uint64_t page_bytes = 0;
  int sessions = 0;
  std::uint64_t cache_used = 0;
  std::uint64_t reused_tokens = 0;
  std::vector<NamedAdapter> adapters;
  std::optional<ExpertSchema> expert_schema;
  std::uint32_t queued = 0;
  std::string last_error;  ///< The node's own, not a caller's mistake. Empty if there was none.
  std::string name;
  float progress = 0;  ///< With loading its first blocks, from 0 to 1.
};

struct ListExperts {};

struct ExpertList {
  std::map<ExpertUid, std::uint64_t> updates;
};

struct ExpertForward {
  ExpertUid uid;
};

struct ExpertBackward : ExpertForward {};

struct PutAdapter {
  std::string model;
  int block = 0;
  AdapterLayout layout;
  std::uint64_t lineage = 0;
};

struct AdapterChoice {
  std::string preloaded;
  std::vector<Key> keys;

  bool operator==(const AdapterChoice&) const = default;
};

struct FindAdapter {
  BlockRange blocks;
  AdapterChoice adapter;
};

struct AdapterGaps {
  std::vector<int> blocks;
};

struct Forward {
  std::string model;
  BlockRange blocks;
  std::vector<int> lengths;
  AdapterChoice adapter;
  bool keep = false;
};

struct Backward : Forward {};

struct Cancel {
  RequestId request = 0;
};

struct Open {
  SessionId session = 0;
  std::string model;
  BlockRange blocks;
  int rows = 1;
  int reserve = 0;
  Duration wait{};
  Key salt{};
  AdapterChoice adapter;
};

struct Hop {
  Endpoint node;
  SessionId session = 0;
};

struct Step {
  PeerId owner{};
  SessionId session = 0;
  std::uint64_t epoch = 0;
  std::uint32_t sequence = 0;
  std::vector<StepRow> rows;
  std::vector<int> reorder;
  std::uint64_t reorder_number = 0;
  std::vector<Hop> onward;
};

struct StepDone {
  SessionId session = 0;
  std::uint64_t epoch = 0;
  std::uint32_t sequence = 0;
  bool handed_on = false;
  bool leaving = false;
  Duration took{};
  std::uint32_t reused = 0;
};

struct KeepAlive {
  std::vector<SessionId> sessions;
};

struct Close {
  SessionId session = 0;
};

struct SessionEnded {
  SessionId session = 0;
  Failure cause;
};

struct DialBack {
  Address address;
};

struct Chunk {};
struct Ping {};
struct Pong {};

using Body =
    std::variant<Failure, Result, InfoRequest, NodeInfo, Forward, Backward, Cancel, Open, Step,
                 StepDone, KeepAlive, Close, SessionEnded, DialBack, Chunk, Ping, Pong, PutAdapter,
                 FindAdapter, AdapterGaps, ListExperts, ExpertList, ExpertForward, ExpertBackward>;

struct Message {
  RequestId id = 0;
  Body body;
  std::vector<Tensor> tensors;
  /// How to send its float32 tensors of rows. They arrive decoded, in a message that says none.
  Encoding encoding = Encoding::none;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&body);
  }

  void throw_if_failure() const {
    if (const auto* failure = as<Failure>()) throw Error(failure->fault, failure->message);
  }
};

}  // namespace floret
