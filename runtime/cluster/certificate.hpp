#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>

#include <openssl/types.h>

#include "runtime/cluster/credentials.hpp"

namespace floret {

using Date = std::chrono::sys_seconds;

Date current_date();
/// As "2031-04-09", in UTC.
std::string format_date(Date date);

/// The last of this thread's OpenSSL errors, which are then forgotten.
std::string openssl_error_text();

class PrivateKey {
public:
  static PrivateKey generate();
  static PrivateKey load(const std::filesystem::path& file);
  void save(const std::filesystem::path& file) const;

  EVP_PKEY* get() const { return key_.get(); }

private:
  explicit PrivateKey(EVP_PKEY* key);

  std::shared_ptr<EVP_PKEY> key_;
};

struct Validity {
  Date from;
  Date until;
};

class Certificate {
public:
  static Certificate load(const std::filesystem::path& file);
  /// That of a new CA, whose name no other has.
  static Certificate for_authority(const PrivateKey& key, Validity validity);
  /// Signs, as a CA, a certificate that is good for that party's end of a connection only.
  Certificate issue(const PrivateKey& own_key, Party party, const PrivateKey& key,
                    Validity validity) const;
  void save(const std::filesystem::path& file) const;

  Validity validity() const;
  bool matches(const PrivateKey& key) const;
  bool is_for(Party party) const;
  /// Whatever the date.
  bool is_signed_by(const Certificate& authority) const;

private:
  explicit Certificate(X509* certificate);

  std::shared_ptr<X509> certificate_;
};

}  // namespace floret
