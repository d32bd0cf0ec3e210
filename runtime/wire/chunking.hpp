#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "runtime/wire/envelope.hpp"

// Between messages and the packets that one connection carries.
namespace floret {

/// Tensors of more bytes than this travel in chunks of this size.
constexpr std::size_t chunk_bytes = 128U << 10U;
/// Of one message's tensors, both encoded and decoded.
constexpr std::size_t max_message_bytes = 512U << 20U;

/// The frames of one ZeroMQ message.
using Packet = std::vector<std::string>;

std::size_t bytes_in(std::span<const Tensor> tensors);

/// A message encoded for sending: its envelope, then each tensor's bytes.
struct Parcel {
  /// Refuses a message of more than max_message_bytes.
  explicit Parcel(const Message& message);

  Packet frames;
  std::size_t size = 0;
  bool chunked = false;
};

/// What one connection has yet to send. Small parcels pass between a large one's chunks.
class Outbox {
public:
  /// False, and the parcel is dropped, when the peer has stopped reading.
  bool push(Parcel parcel);
  bool empty() const { return ready_.empty() && large_.empty(); }
  std::size_t bytes() const { return queued_bytes_; }
  /// The packet to send next, which stays until it is popped.
  const Packet& front();
  void pop();

private:
  Packet next_piece();

  std::deque<Packet> ready_;
  std::deque<Packet> large_;
  std::size_t frame_ = 0;  // How far the first large parcel has been cut.
  std::size_t offset_ = 0;
  std::size_t queued_bytes_ = 0;
};

/// A message that cannot be accepted, and the request to answer if it named one.
class Malformed : public Error {
public:
  Malformed(const Error& cause, RequestId request) : Error(cause), request_(request) {}

  RequestId request() const { return request_; }

private:
  RequestId request_;
};

/// Puts one connection's packets together again.
class Assembler {
public:
  /// The message that this packet completes. Throws Malformed, and can carry on afterwards.
  std::optional<Message> add(Packet packet);
  bool in_progress() const { return partial_.has_value(); }
  /// The most that the message in progress will take, encoded and decoded; else 0.
  std::size_t awaited_bytes() const { return partial_ ? partial_->bytes : 0; }
  /// Drops that message, and its chunks to come. Returns what it was.
  std::optional<Envelope> abandon();

private:
  struct Partial {
    Envelope envelope;
    std::vector<std::string> frames;
    std::size_t bytes = 0;
  };

  std::optional<Message> accept(Packet& packet);
  std::optional<Message> add_chunk(std::span<const std::string> chunk);

  std::optional<Partial> partial_;
};

}  // namespace floret
