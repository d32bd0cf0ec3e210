#include "runtime/wire/chunking.hpp"

#include <utility>

namespace floret {
namespace {

constexpr std::size_t max_queued_bytes = 2 * max_message_bytes;
constexpr std::size_t max_queued_parcels = 4096;

std::size_t bytes_in(const Packet& packet) {
  std::size_t total = 0;
  for (const std::string& frame : packet) total += frame.size();
  return total;
}

std::size_t frame_size(const TensorHeader& tensor) {
  return byte_count(tensor.dtype, tensor.shape);
}

std::size_t payload_size(const Envelope& envelope) {
  std::size_t total = 0;
  for (const TensorHeader& tensor : envelope.tensors) {
    total += frame_size(tensor);
    if (total > max_message_bytes) {
      refuse("a tensor {} takes a message past its limit of {}", to_string(tensor.shape),
             format_size(max_message_bytes));
    }
  }
  return total;
}

std::string write_tensor(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

Tensor read_tensor(const TensorHeader& header, std::string frame) {
  if (frame.size() != frame_size(header)) {
    refuse("a tensor {} cannot have {} bytes", to_string(header.shape), frame.size());
  }
  const auto owner = std::make_shared<std::string>(std::move(frame));
  return {header.dtype, header.shape, {owner, reinterpret_cast<std::byte*>(owner->data())}};
}

Message unpack(Envelope envelope, std::span<std::string> frames) {
  if (frames.size() != envelope.tensors.size()) {
    refuse("the message names {} tensors and holds {}", envelope.tensors.size(), frames.size());
  }
  Message message{envelope.id, std::move(envelope.body)};
  for (std::size_t i = 0; i < frames.size(); ++i) {
    message.tensors.push_back(read_tensor(envelope.tensors[i], std::move(frames[i])));
  }
  return message;
}

}  // namespace

Parcel::Parcel(const Message& message) {
  Envelope envelope{message.id, message.body};
  for (const Tensor& tensor : message.tensors) {
    envelope.tensors.push_back({tensor.dtype(), tensor.shape()});
  }
  chunked = envelope.chunked = payload_size(envelope) > chunk_bytes;
  frames.push_back(encode_envelope(envelope));
  for (const Tensor& tensor : message.tensors) frames.push_back(write_tensor(tensor));
  size = bytes_in(frames);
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
    queued_bytes_ += bytes_in(ready_.back());
  }
  return ready_.front();
}

void Outbox::pop() {
  queued_bytes_ -= bytes_in(ready_.front());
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
    queued_bytes_ -= bytes_in(frames);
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
  if (std::holds_alternative<Chunk>(envelope.body)) {
    if (packet.size() != 2) refuse("a chunk has one frame of bytes");
    return add_chunk(packet[1]);
  }
  if (!envelope.chunked) return unpack(std::move(envelope), std::span(packet).subspan(1));
  partial_.reset();
  if (payload_size(envelope) == 0) refuse("a chunked message has no bytes to send");
  const std::size_t count = envelope.tensors.size();
  partial_ = {std::move(envelope), std::vector<std::string>(count)};
  return std::nullopt;
}

// Frames grow as bytes arrive, so a peer cannot claim memory just by naming a size.
std::optional<Message> Assembler::add_chunk(const std::string& bytes) {
  if (!partial_) return std::nullopt;  // The rest of a message that was refused.
  auto& [envelope, frames] = *partial_;
  const auto lacking = [&](std::size_t i) {
    return frame_size(envelope.tensors[i]) - frames[i].size();
  };
  std::size_t filling = 0;
  while (lacking(filling) == 0) ++filling;
  if (bytes.size() > lacking(filling)) {
    const RequestId request = envelope.id;
    partial_.reset();
    throw Malformed({Fault::mistake, "a chunk runs past the end of its tensor"}, request);
  }
  frames[filling] += bytes;
  for (; filling < frames.size(); ++filling) {
    if (lacking(filling) > 0) return std::nullopt;
  }
  Partial whole = std::move(*partial_);
  partial_.reset();
  return unpack(std::move(whole.envelope), whole.frames);
}

}  // namespace floret
