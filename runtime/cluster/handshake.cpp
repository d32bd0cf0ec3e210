#include "runtime/cluster/handshake.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/cluster/certificate.hpp"

namespace floret {
namespace {

using Connection = std::unique_ptr<SSL, decltype(&SSL_free)>;

/// False when the time is up.
bool wait_for(const Descriptor& socket, short event, Time deadline) {
  for (Time now = Clock::now(); now < deadline; now = Clock::now()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
    pollfd entry{.fd = socket.get(), .events = event};
    if (::poll(&entry, 1, static_cast<int>(std::min<std::int64_t>(left, INT_MAX))) > 0) return true;
  }
  return false;
}

/// Zero, or the errno of the failure.
int connect_by(const Descriptor& socket, const SocketAddress& target, Time deadline) {
  if (::connect(socket.get(), target.get(), target.length) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!wait_for(socket, POLLOUT, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

Descriptor reach(const Address& agent, Time deadline) {
  auto lookup = resolve_soon(agent);
  if (lookup.wait_until(deadline) != std::future_status::ready) {
    fail(Fault::gone, "its host name does not resolve: the name server does not answer");
  }
  const std::vector<SocketAddress> targets = lookup.get();
  if (targets.empty()) fail(Fault::gone, "its host name does not resolve");
  int first_error = 0;
  for (const SocketAddress& target : targets) {
    Descriptor socket(::socket(target.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int error = socket ? connect_by(socket, target, deadline) : errno;
    if (error == 0) return socket;
    if (first_error == 0) first_error = error;
  }
  if (first_error == ECONNREFUSED) {
    fail(Fault::gone,
         "nothing listens there; start `floret agent` on it, with --listen 0.0.0.0:{} unless only "
         "loopback need reach it",
         agent.port);
  }
  fail(Fault::gone, "it is unreachable ({}); check the address, and that TCP gets through",
       std::generic_category().message(first_error));
}

/// It speaks to memory: OpenSSL's own writes to a socket can raise SIGPIPE.
Connection as_operator(const Credentials& credentials) {
  ERR_clear_error();
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  SSL_CTX_free);
  const bool loaded =
      context && SSL_CTX_load_verify_file(context.get(), credentials.authority.c_str()) == 1 &&
      SSL_CTX_use_certificate_chain_file(context.get(), credentials.certificate.c_str()) == 1 &&
      SSL_CTX_use_PrivateKey_file(context.get(), credentials.key.c_str(), SSL_FILETYPE_PEM) == 1;
  Connection tls(loaded ? SSL_new(context.get()) : nullptr, SSL_free);
  if (!tls) {
    fail(Fault::gone, "cannot use the credentials in {}: {}",
         credentials.key.parent_path().string(), openssl_error_text());
  }
  SSL_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
  SSL_set_bio(tls.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_connect_state(tls.get());
  return tls;
}

std::string explain_its_certificate(long verdict) {
  switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "its certificate has expired; run `floret cluster init --renew` on the cluster's "
             "folder, copy the agent's bundle to it again, and restart it";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "its certificate is not yet valid; check this machine's clock";
    case X509_V_ERR_INVALID_PURPOSE:
      return "its certificate is not an agent's; copy this cluster's agent bundle to it, and "
             "restart it";
    default:
      return fmt::format(
          "its certificate is from another CA ({}); copy this cluster's agent bundle to it, and "
          "restart it",
          X509_verify_cert_error_string(verdict));
  }
}

/// `reason` is OpenSSL's, or empty when the other end just hung up.
[[noreturn]] void explain_failure(const SSL* tls, const std::string& reason) {
  if (const long verdict = SSL_get_verify_result(tls); verdict != X509_V_OK) {
    fail(Fault::gone, "{}", explain_its_certificate(verdict));
  }
  const std::string detail = reason.empty() ? "it hung up" : reason;
  if (SSL_get0_peer_certificate(tls) == nullptr) {
    fail(Fault::gone, "what listens there does not speak an agent's TLS ({}); check the port",
         detail);
  }
  fail(Fault::gone,
       "it refuses our certificate ({}); check its clock, and that its bundle is this cluster's",
       detail);
}

/// A handshake's few kilobytes fit any socket's buffer, and a failure shows in the next read.
void send_pending(SSL* tls, const Descriptor& socket) {
  std::array<char, 4096> buffer{};
  for (int count = 0; (count = BIO_read(SSL_get_wbio(tls), buffer.data(), buffer.size())) > 0;) {
    ::send(socket.get(), buffer.data(), static_cast<std::size_t>(count), MSG_NOSIGNAL);
  }
}

/// False once the other end has hung up.
bool receive_some(SSL* tls, const Descriptor& socket) {
  std::array<char, 4096> buffer{};
  const ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
  if (count <= 0) return count < 0 && errno == EAGAIN;
  BIO_write(SSL_get_rbio(tls), buffer.data(), static_cast<int>(count));
  return true;
}

}  // namespace

void try_handshake(const Address& agent, const Credentials& credentials, Duration timeout) {
  const Time deadline = Clock::now() + timeout;
  const Connection tls = as_operator(credentials);
  const Descriptor socket = reach(agent, deadline);
  // In TLS 1.3 a client finishes before it is judged. An agent speaks first to one that it admits.
  for (char byte = 0; SSL_read(tls.get(), &byte, 1) != 1;) {
    const bool wants_more = SSL_want_read(tls.get()) && ERR_peek_error() == 0;
    send_pending(tls.get(), socket);
    if (!wants_more) explain_failure(tls.get(), ERR_peek_error() != 0 ? openssl_error_text() : "");
    if (!wait_for(socket, POLLIN, deadline)) {
      fail(Fault::gone,
           "it takes the connection but is silent for {}; the agent is frozen, or the port is "
           "another program's",
           format_duration(timeout));
    }
    if (!receive_some(tls.get(), socket)) explain_failure(tls.get(), "");
  }
  SSL_shutdown(tls.get());
  send_pending(tls.get(), socket);
}

}  // namespace floret
