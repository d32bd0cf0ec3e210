#include "runtime/wire/chunking.hpp"

#include <algorithm>
#include <utility>

#include "runtime/wire/frame.hpp"

namespace floret {
namespace {

constexpr std::size_t max_queued_bytes = 2 * max_message_bytes;
constexpr std::size_t max_queued_parcels = 4096;

std::size_t size_of(const Packet& packet) {
  std::size_t total = 0;
  for (const std::string& frame : packet) total += frame.size();
  return total;
}

// An empty dimension counts as 1, so that it cannot hide absurd sizes of the others.
std::size_t room_for(TensorHeader tensor) {
  std::ranges::replace(tensor.shape, 0, 1);
  return std::max(byte_count(tensor.dtype, tensor.shape), encoded_size(tensor));
}

/// The bytes that travel. Refuses tensors that pass the limit, encoded or decoded.
std::size_t payload_size(const Envelope& envelope) {
  std::size_t room = max_message_bytes;
  std::size_t total = 0;
  for (const TensorHeader& tensor : envelope.tensors) {
    const std::size_t needed = room_for(tensor);
    if (needed > room) {
      refuse("a tensor {} takes a message past its limit of {}", to_string(tensor.shape),
             format_size(max_message_bytes));
    }
    room -= needed;
    total += encoded_size(tensor);
  }
  return total;
}

std::size_t bytes_while_decoding(const Envelope& envelope) {
  std::size_t total = 0;
  for (const TensorHeader& tensor : envelope.tensors) {
    total += encoded_size(tensor);
    if (tensor.encoding != Encoding::none) total += byte_count(tensor.dtype, tensor.shape);
  }
  return total;
}

Message unpack(Envelope envelope, std::span<std::string> frames) {
  if (frames.size() != envelope.tensors.size()) {
    refuse("the message names {} tensors and holds {}", envelope.tensors.size(), frames.size());
  }
  Message message{envelope.id, std::move(envelope.body)};
  for (std::size_t i = 0; i < frames.size(); ++i) {
    message.tensors.push_back(decode_tensor(envelope.tensors[i], std::move(frames[i])));
  }
  return message;
}

}  // namespace

std::size_t bytes_in(std::span<const Tensor> tensors) {
  std::size_t total = 0;
  for (const Tensor& tensor : tensors) total += tensor.bytes().size();
  return total;
}

Parcel::Parcel(const Message& message) {
  Envelope envelope{message.id, message.body};
  for (const Tensor& tensor : message.tensors) {
    envelope.tensors.push_back(with_encoding({tensor.dtype(), tensor.shape()}, message.encoding));
  }
  chunked = envelope.chunked = payload_size(envelope) > chunk_bytes;
  frames.push_back(encode_envelope(envelope));
  // A step's route can grow as it is handed on, and the connection carries others' steps too.
  if (frames.front().size() > max_frame_bytes) {
    refuse("a message's envelope passes its limit of {}", format_size(max_frame_bytes));
  }
  for (std::size_t i = 0; i < message.tensors.size(); ++i) {
    frames.push_back(encode_tensor(message.tensors[i], envelope.tensors[i].encoding));
  }
  size = size_of(frames);
}

bool Outbox::push(Parcel parcel) {
  if (queued_bytes_ + parcel.size > max_queued_bytes ||
      ready_.size() + large_.size() >= max_queued_parcels) {
    return false;
  }
  queued_bytes_ += parcel.size;
  (parcel.chunked ? large_ : ready_).push_back(std::move(parcel.frames));
  return true;
}

const Packet& Outbox::front() {
  if (ready_.empty()) {
    ready_.push_back(next_piece());
    queued_bytes_ += size_of(ready_.back());
  }
  return ready_.front();
}

void Outbox::pop() {
  queued_bytes_ -= size_of(ready_.front());
  ready_.pop_front();
}

Packet Outbox::next_piece() {
  static const std::string chunk_envelope = encode_envelope({.body = Chunk{}});
  const Packet& frames = large_.front();
  Packet piece = frame_ == 0 ? Packet{frames[0]}
                             : Packet{chunk_envelope, frames[frame_].substr(offset_, chunk_bytes)};
  offset_ += piece.back().size();
  for (; frame_ < frames.size() && offset_ == frames[frame_].size(); ++frame_) offset_ = 0;
  if (frame_ == frames.size()) {
    queued_bytes_ -= size_of(frames);
    large_.pop_front();
    frame_ = 0;
  }
  return piece;
}

std::optional<Message> Assembler::add(Packet packet) {
  try {
    return accept(packet);
  } catch (const Malformed&) {
    throw;
  } catch (const Error& error) {
    throw Malformed(error, packet.empty() ? 0 : request_id_of(packet.front()));
  }
}

std::optional<Message> Assembler::accept(Packet& packet) {
  if (packet.empty()) refuse("the message is empty");
  Envelope envelope = decode_envelope(packet.front());
  const auto frames = std::span(packet).subspan(1);
  if (std::holds_alternative<Chunk>(envelope.body)) return add_chunk(frames);
  if (envelope.chunked) partial_.reset();
  const std::size_t payload = payload_size(envelope);
  if (!envelope.chunked && payload > chunk_bytes) {
    refuse("tensors of more than {} must come in chunks", format_size(chunk_bytes));
  }
  if (!envelope.chunked) return unpack(std::move(envelope), frames);
  if (payload == 0 || !frames.empty()) refuse("a chunked message needs bytes, all in chunks");
  const std::size_t count = envelope.tensors.size();
  const std::size_t bytes = packet.front().size() + bytes_while_decoding(envelope);
  partial_ = {std::move(envelope), std::vector<std::string>(count), bytes};
  return std::nullopt;
}

std::optional<Envelope> Assembler::abandon() {
  auto dropped = std::exchange(partial_, std::nullopt);
  if (!dropped) return std::nullopt;
  return std::move(dropped->envelope);
}

// Frames grow as bytes arrive, so a peer cannot claim memory just by naming a size.
std::optional<Message> Assembler::add_chunk(std::span<const std::string> chunk) {
  if (!partial_) return std::nullopt;  // The rest of a message that was refused.
  const Envelope& envelope = partial_->envelope;
  std::vector<std::string>& frames = partial_->frames;
  const auto lacking = [&](std::size_t i) {
    return encoded_size(envelope.tensors[i]) - frames[i].size();
  };
  std::size_t filling = 0;
  while (lacking(filling) == 0) ++filling;
  if (chunk.size() != 1 || chunk[0].size() > lacking(filling)) {
    const RequestId request = envelope.id;
    partial_.reset();
    throw Malformed({Fault::mistake, "a chunk must be one frame, within one tensor"}, request);
  }
  frames[filling] += chunk[0];
  for (; filling < frames.size(); ++filling) {
    if (lacking(filling) > 0) return std::nullopt;
  }
  Partial whole = std::move(*partial_);
  partial_.reset();
  return unpack(std::move(whole.envelope), whole.frames);
}

}  // namespace floret
