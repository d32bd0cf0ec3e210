#include "runtime/discovery/sealed_socket.hpp"

#include <cerrno>

#include <netinet/in.h>

#include "runtime/wire/fields.hpp"

namespace floret {
namespace {

constexpr int datagrams_per_turn = 256;

Descriptor make_socket(int family) {
  Descriptor socket(::socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int yes = 1;
  const int burst = 2 << 20;  // A search is answered with one datagram for each value.
  if (family == AF_INET6) ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &yes, sizeof yes);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &burst, sizeof burst);
  return socket;
}

// OpenDHT 2.4 honours `"s": true` in a message's map, which marks a client, but never sends it.
// Without it, every client that has come and gone would slow searches for ten minutes.
void mark_as_client(std::string& message) {
  if (message.empty()) return;
  const auto head = static_cast<unsigned char>(message.front());
  const bool is_small_map = head >= 0x80 && head < 0x8F;
  if (!is_small_map) return;
  message.front() = static_cast<char>(head + 1);
  message += "\xA1s\xC3";
}

}  // namespace

SealedSocket::SealedSocket(const SwarmKey& swarm, const std::optional<Address>& address)
    : swarm_(swarm), is_client_(!address) {
  if (is_client_) {
    ipv4_.socket = make_socket(AF_INET);
    ipv6_.socket = make_socket(AF_INET6);
    return;
  }
  bind_to(*address);
  if (address->host == "::") bind_to({"0.0.0.0", ipv6_.bound.getPort()});
}

void SealedSocket::bind_to(const Address& address) {
  const auto candidates = floret::resolve(address);
  if (candidates.empty()) refuse("cannot listen on {}: no such host", to_string(address));
  SocketAddress local = candidates.front();
  Family& family = local.family() == AF_INET ? ipv4_ : ipv6_;
  family.socket = make_socket(local.family());
  if (::bind(family.socket.get(), local.get(), local.length) != 0 ||
      ::getsockname(family.socket.get(), local.get(), &local.length) != 0) {
    const Fault fault = errno == EADDRINUSE ? Fault::busy : Fault::internal;
    fail(fault, "cannot listen on {} (UDP): {}", to_string(address), system_error_text());
  }
  family.bound = {local.get(), local.length};
}

std::vector<SealedSocket::Datagram> SealedSocket::receive() {
  std::vector<Datagram> datagrams;
  for (const Family* family : {&ipv4_, &ipv6_}) {
    for (int i = 0; family->socket && i < datagrams_per_turn; ++i) {
      SocketAddress sender;
      const ssize_t size = ::recvfrom(family->socket.get(), buffer_.data(), buffer_.size(), 0,
                                      sender.get(), &sender.length);
      if (size < 0) break;
      if (auto datagram = open({buffer_.data(), static_cast<std::size_t>(size)}, sender)) {
        datagrams.push_back(std::move(*datagram));
      }
    }
  }
  return datagrams;
}

std::optional<SealedSocket::Datagram> SealedSocket::open(std::string_view sealed,
                                                         const SocketAddress& sender) const {
  const auto plain = swarm_.unseal(sealed);
  const auto* in = plain ? fields::verified<fb::Datagram>(*plain) : nullptr;
  // Every machine may be given the same list of peers, itself included.
  if (in == nullptr || in->sender() == name_) return std::nullopt;
  Datagram datagram{
      fields::read_bytes(in->payload()), {sender.get(), sender.length}, in->from_client()};
  if (datagram.from_client) mark_as_client(datagram.bytes);
  return datagram;
}

void SealedSocket::watch(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({ipv4_.socket.get(), POLLIN});
  descriptors.push_back({ipv6_.socket.get(), POLLIN});
}

int SealedSocket::sendTo(const dht::SockAddr& to, const std::uint8_t* data, std::size_t size,
                         bool /*replied*/) {
  const Descriptor& socket = (to.getFamily() == AF_INET ? ipv4_ : ipv6_).socket;
  if (!socket) return EAFNOSUPPORT;
  fields::Builder out;
  const auto datagram = fb::CreateDatagram(out, name_, is_client_, out.CreateVector(data, size));
  const std::string sealed = swarm_.seal(fields::finish(out, datagram));
  const bool sent =
      ::sendto(socket.get(), sealed.data(), sealed.size(), 0, to.get(), to.getLength()) >= 0;
  return sent ? 0 : errno;
}

const dht::SockAddr& SealedSocket::getBoundRef(sa_family_t family) const {
  return (family == AF_INET6 || !ipv4_.socket ? ipv6_ : ipv4_).bound;
}

}  // namespace floret
