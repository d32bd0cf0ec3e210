#pragma once

#include <algorithm>
#include <string_view>

#include <schemas/wire_generated.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/wire/frame.hpp"
#include "runtime/wire/record.hpp"

// Reading and writing the fields that several schemas share. Readers refuse what is out of range,
// since FlatBuffers' verifier checks only that offsets stay inside the buffer.
namespace floret::fields {

using Builder = flatbuffers::FlatBufferBuilder;
using Bytes = flatbuffers::Vector<std::uint8_t>;

/// Null unless the buffer is sound. Its address must be aligned, as a std::string's is.
template <class Table>
const Table* verified(const std::string& buffer, const char* identifier = nullptr) {
  constexpr unsigned max_depth = 8;
  constexpr unsigned max_tables = 2 * max_model_depth;
  if (buffer.size() > max_frame_bytes) return nullptr;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(buffer.data());
  flatbuffers::Verifier verifier(bytes, buffer.size(), max_depth, max_tables);
  return verifier.VerifyBuffer<Table>(identifier) ? flatbuffers::GetRoot<Table>(bytes) : nullptr;
}

template <class Table>
std::string finish(Builder& out, flatbuffers::Offset<Table> root,
                   const char* identifier = nullptr) {
  out.Finish(root, identifier);
  return {reinterpret_cast<const char*>(out.GetBufferPointer()), out.GetSize()};
}

inline flatbuffers::Offset<Bytes> write_bytes(Builder& out, std::string_view bytes) {
  return out.CreateVector(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
}

inline std::string read_bytes(const Bytes* bytes) {
  return {reinterpret_cast<const char*>(bytes->data()), bytes->size()};
}

inline flatbuffers::Offset<Bytes> write_key(Builder& out, const Key& key) {
  return out.CreateVector(key.data(), key.size());
}

inline Key read_key(const Bytes* bytes) {
  Key key;
  if (bytes->size() != key.size()) refuse("a key has 32 bytes, not {}", bytes->size());
  std::copy_n(bytes->data(), key.size(), key.begin());
  return key;
}

inline std::string read_text(const flatbuffers::String* text, std::size_t limit = 200) {
  return printable(text->string_view(), limit);
}

inline Address read_address(const flatbuffers::String* text) {
  return Address::parse(read_text(text, 300));
}

inline BlockRange read_range(const fb::BlockRange* blocks) {
  const BlockRange range{blocks->begin(), blocks->end()};
  if (range.begin < 0 || range.begin > range.end || range.end > max_model_depth) {
    refuse("{} is not a range of blocks", to_string(range));
  }
  return range;
}

/// Our enumerations list their values in their schema's order.
template <class Ours, class Theirs>
Ours read_enum(Theirs value, std::string_view what) {
  if (value > Theirs::MAX) refuse("unknown {} {}", what, static_cast<int>(value));
  return static_cast<Ours>(value);
}

flatbuffers::Offset<fb::NodeRecord> write_record(Builder& out, const NodeRecord& record);
NodeRecord read_record(const fb::NodeRecord& in);

}  // namespace floret::fields
