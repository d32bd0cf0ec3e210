#pragma once

#include <string>
#include <vector>

#include "runtime/wire/message.hpp"

namespace floret {

/// A message's first frame: everything but its tensors' bytes.
struct Envelope {
  RequestId id = 0;
  Body body;
  std::vector<TensorHeader> tensors;
  bool chunked = false;
};

std::string encode_envelope(const Envelope& envelope);
/// Refuses bytes that are malformed or of another protocol version.
Envelope decode_envelope(const std::string& bytes);
/// Whom to tell about an envelope that was refused; 0 when that cannot be known.
RequestId request_id_of(const std::string& bytes);

}  // namespace floret
