#include "actors/tls_config.hpp"

#include <csignal>

#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <unistd.h>

// OpenSSL wants a thread's errors cleared before each read and write, and CAF 0.17 never does that.
// One client that hung up or was refused would then end every other connection. These stand in
// front of the library's own functions.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" int SSL_read(SSL* ssl, void* buf, int num) {
  static const auto real = reinterpret_cast<decltype(&SSL_read)>(::dlsym(RTLD_NEXT, "SSL_read"));
  ERR_clear_error();
  return real(ssl, buf, num);
}

extern "C" int SSL_write(SSL* ssl, const void* buf, int num) {
  static const auto real = reinterpret_cast<decltype(&SSL_write)>(::dlsym(RTLD_NEXT, "SSL_write"));
  ERR_clear_error();
  return real(ssl, buf, num);
}
// NOLINTEND(readability-identifier-naming)

namespace floret {

TlsConfig::TlsConfig(const Credentials& credentials) {
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes to its sockets as to files.
  load<caf::io::middleman>();
  load<caf::openssl::manager>();
  use_work_sharing(*this);
  set("middleman.workers", 0);
  set("middleman.heartbeat-interval", caf::timespan(std::chrono::seconds(1)));
  set("middleman.connection-timeout", caf::timespan(silence_allowed));
  // Without these three, CAF would admit anyone.
  openssl_cafile = copy_of(credentials.authority);
  openssl_certificate = copy_of(credentials.certificate);
  openssl_key = copy_of(credentials.key);
}

// CAF reads the files again for every connection, and ends the process if one has gone.
std::string TlsConfig::copy_of(const std::filesystem::path& file) {
  const std::string content = read_file(file);
  const int copy = copies_.emplace_back(::memfd_create("credentials", MFD_CLOEXEC)).get();
  if (::write(copy, content.data(), content.size()) != std::ssize(content)) {
    fail(Fault::internal, "cannot keep {} in memory: {}", file.string(), system_error_text());
  }
  return fmt::format("/proc/self/fd/{}", copy);
}

}  // namespace floret
