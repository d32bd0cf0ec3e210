#include "runtime/transport/tcp_line.hpp"

#include <algorithm>

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/stat.h>

#include "runtime/base/files.hpp"
#include "runtime/net/address.hpp"

namespace floret {
namespace {

ino_t inode_of_socket(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

std::uint64_t excess(std::uint64_t more, std::uint64_t less) { return more - std::min(more, less); }

}  // namespace

void TcpLine::attach(int descriptor) {
  descriptor_ = descriptor;
  inode_ = inode_of_socket(descriptor);
}

bool TcpLine::is_open_as(int descriptor) const {
  return inode_ != 0 && inode_of_socket(descriptor) == inode_;
}

std::size_t TcpLine::backlog() const {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return 0;
  // Some sandboxes keep no counters.
  if (info.tcpi_bytes_received == 0 || !is_open()) return 0;
  return excess(info.tcpi_bytes_received, taken_) + excess(sent_, info.tcpi_bytes_acked);
}

std::string TcpLine::remote_host() const {
  SocketAddress remote;
  if (::getpeername(descriptor_, remote.get(), &remote.length) != 0) return {};
  return remote.numeric().host;
}

// The descriptor's number may go to another file at any moment, and a duplicate's cannot.
void TcpLine::cut() const {
  const Descriptor duplicate(::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
  const int target = duplicate ? duplicate.get() : descriptor_;  // A flood may have left none.
  if (is_open_as(target)) ::shutdown(target, SHUT_RDWR);
}

}  // namespace floret
