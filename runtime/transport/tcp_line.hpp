#pragma once

#include <cstdint>
#include <string>

#include <sys/types.h>

namespace floret {

/// The TCP connection under a ZeroMQ socket. ZeroMQ neither says how much it holds for a peer nor
/// closes on request, and it gathers a message of endless frames for ever. The kernel's counters
/// tell the one, and a shutdown does the other.
class TcpLine {
public:
  /// ZeroMQ owns the descriptor. Once it has closed that, the line holds nothing.
  void attach(int descriptor);
  bool is_open() const { return is_open_as(descriptor_); }

  /// In bytes on the wire.
  void note_sent(std::size_t bytes) { sent_ += bytes; }
  void note_taken(std::size_t bytes) { taken_ += bytes; }

  /// What ZeroMQ and the kernel hold of both directions.
  std::size_t backlog() const;
  /// The other end's IP address.
  std::string remote_host() const;
  void cut() const;

private:
  bool is_open_as(int descriptor) const;

  int descriptor_ = -1;
  ino_t inode_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace floret
