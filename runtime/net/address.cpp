#include "runtime/net/address.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <optional>
#include <thread>

#include <arpa/inet.h>
#include <netdb.h>

#include "runtime/base/error.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

bool is_host(std::string_view host, std::string_view punctuation) {
  return !host.empty() && host.size() <= 253 && std::ranges::all_of(host, [&](unsigned char c) {
    return std::isalnum(c) || punctuation.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

/// One spelling for each IP address; nothing for a name.
std::optional<std::string> canonical_ip(const std::string& host) {
  const int family = host.find(':') == std::string::npos ? AF_INET : AF_INET6;
  in6_addr binary{};
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (inet_pton(family, host.c_str(), &binary) != 1) return std::nullopt;
  return inet_ntop(family, &binary, text.data(), text.size());
}

}  // namespace

Address Address::parse(std::string_view text) {
  if (const std::size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    std::string_view host = text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const auto port = as_number<std::uint16_t>(text.substr(colon + 1));
    if (port && is_host(host, bracketed ? ":.%" : ".-_")) {
      const std::string typed(host);
      return {canonical_ip(typed).value_or(typed), *port};
    }
  }
  refuse("'{}' is not an address such as host:7470, 192.0.2.1:7470 or [::1]:7470",
         printable(text, 60));
}

bool Address::is_loopback() const {
  return (host.starts_with("127.") && canonical_ip(host)) || host == "::1" || host == "localhost";
}

std::string to_string(const Address& address) {
  if (address.host.find(':') == std::string::npos) {
    return fmt::format("{}:{}", address.host, address.port);
  }
  return fmt::format("[{}]:{}", address.host, address.port);
}

Address SocketAddress::numeric() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(get(), length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

std::vector<SocketAddress> resolve(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return {};
  }
  std::vector<SocketAddress> results;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& result = results.emplace_back();
    std::memcpy(result.get(), entry->ai_addr, entry->ai_addrlen);
    result.length = entry->ai_addrlen;
  }
  freeaddrinfo(found);
  std::ranges::stable_sort(results, {}, [](const auto& r) { return r.family() != AF_INET; });
  return results;
}

std::future<std::vector<SocketAddress>> resolve_soon(const Address& address) {
  std::packaged_task<std::vector<SocketAddress>()> task([address] { return resolve(address); });
  auto result = task.get_future();
  if (canonical_ip(address.host)) {
    task();
  } else {
    std::thread(std::move(task)).detach();
  }
  return result;
}

}  // namespace floret
