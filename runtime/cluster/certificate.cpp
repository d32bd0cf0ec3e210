#include "runtime/cluster/certificate.hpp"

#include <ctime>

#include <fmt/chrono.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/net/keys.hpp"

namespace floret {
namespace {

constexpr std::size_t max_pem_file = 1U << 20U;

using Buffer = std::unique_ptr<BIO, decltype(&BIO_free)>;

void check(bool worked) {
  if (!worked) fail(Fault::internal, "cannot make credentials: {}", openssl_error_text());
}

/// The TLS libraries read these files themselves, so what they cannot take is named, not mended.
std::string_view flaw_of(std::string_view text) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (text.empty()) return "it is empty";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "it is in UTF-16";
  if (!has("-----BEGIN ")) return "it is not in PEM";
  if (has("\r") && !has("\n")) return "its lines end in CR alone";
  if (has(" -----BEGIN ") || has("\t-----BEGIN ")) return "its lines are indented";
  return "it is of another kind, cut short or altered";
}

template <class Read>
auto* read_pem(const std::filesystem::path& file, std::string_view what, Read read) {
  const std::string text = read_file(file, max_pem_file);
  const Buffer buffer(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  // Or OpenSSL would ask the terminal for one.
  const auto no_password = [](char*, int, int, void*) { return -1; };
  auto* object = read(buffer.get(), nullptr, no_password, nullptr);
  ERR_clear_error();
  if (object == nullptr) {
    refuse("{} does not hold {}: {}; copy it again, byte for byte", file.string(), what,
           flaw_of(text));
  }
  return object;
}

/// The first, if any others are whole too: CAF ends the process over a damaged one.
X509* read_certificates(BIO* buffer, X509** /*into*/, pem_password_cb* password, void* data) {
  X509* first = PEM_read_bio_X509(buffer, nullptr, password, data);
  if (first == nullptr) return nullptr;
  while (X509* next = PEM_read_bio_X509(buffer, nullptr, password, data)) X509_free(next);
  if (ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) return first;
  X509_free(first);
  return nullptr;
}

template <class Write>
void write_pem(const std::filesystem::path& file, Write write) {
  const Buffer buffer(BIO_new(BIO_s_mem()), BIO_free);
  check(buffer && write(buffer.get()) == 1);
  std::string text(BIO_ctrl_pending(buffer.get()), 0);
  BIO_read(buffer.get(), text.data(), static_cast<int>(text.size()));
  write_file(file, text);
}

Date to_date(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return Date(std::chrono::seconds(::timegm(&parts)));
}

void describe(X509* certificate, const std::string& name, const PrivateKey& key,
              Validity validity) {
  check(certificate != nullptr && X509_set_version(certificate, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_id() | 1U) &&
        X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_ASC,
                                   reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                   0) &&
        ASN1_TIME_set(X509_getm_notBefore(certificate), validity.from.time_since_epoch().count()) &&
        ASN1_TIME_set(X509_getm_notAfter(certificate), validity.until.time_since_epoch().count()) &&
        X509_set_pubkey(certificate, key.get()));
}

struct Extension {
  int id;
  const char* value;
};

void sign(X509* certificate, X509* issuer, const PrivateKey& issuer_key,
          std::initializer_list<Extension> extensions) {
  check(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) == 1);
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, certificate, nullptr, nullptr, 0);
  for (const auto [id, value] : extensions) {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        X509V3_EXT_conf_nid(nullptr, &context, id, value), X509_EXTENSION_free);
    check(extension && X509_add_ext(certificate, extension.get(), -1) == 1);
  }
  check(X509_sign(certificate, issuer_key.get(), EVP_sha256()) > 0);
}

}  // namespace

Date current_date() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

std::string format_date(Date date) {
  return fmt::format("{:%Y-%m-%d}", fmt::gmtime(std::time_t{date.time_since_epoch().count()}));
}

std::string openssl_error_text() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "unknown error";
}

PrivateKey::PrivateKey(EVP_PKEY* key) : key_(key, EVP_PKEY_free) {}

PrivateKey PrivateKey::generate() {
  PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  check(key.get() != nullptr);
  return key;
}

PrivateKey PrivateKey::load(const std::filesystem::path& file) {
  return PrivateKey(read_pem(file, "an unencrypted private key", PEM_read_bio_PrivateKey));
}

void PrivateKey::save(const std::filesystem::path& file) const {
  write_pem(file, [&](BIO* buffer) {
    return PEM_write_bio_PrivateKey(buffer, get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

Certificate::Certificate(X509* certificate) : certificate_(certificate, X509_free) {}

Certificate Certificate::load(const std::filesystem::path& file) {
  return Certificate(read_pem(file, "a certificate", read_certificates));
}

Certificate Certificate::for_authority(const PrivateKey& key, Validity validity) {
  Certificate result(X509_new());
  X509* made = result.certificate_.get();
  describe(made, fmt::format("Floret cluster {:016x}", random_id()), key, validity);
  sign(made, made, key,
       {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign"},
        {NID_subject_key_identifier, "hash"}});
  return result;
}

Certificate Certificate::issue(const PrivateKey& own_key, Party party, const PrivateKey& key,
                               Validity validity) const {
  Certificate result(X509_new());
  X509* made = result.certificate_.get();
  const bool for_agent = party == Party::agent;
  describe(made, for_agent ? "Floret agent" : "Floret operator", key, validity);
  // With one purpose each, whoever steals an agent's bundle cannot command the other agents.
  sign(made, certificate_.get(), own_key,
       {{NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, for_agent ? "serverAuth" : "clientAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid"}});
  return result;
}

void Certificate::save(const std::filesystem::path& file) const {
  write_pem(file, [&](BIO* buffer) { return PEM_write_bio_X509(buffer, certificate_.get()); });
}

Validity Certificate::validity() const {
  return {to_date(X509_get0_notBefore(certificate_.get())),
          to_date(X509_get0_notAfter(certificate_.get()))};
}

bool Certificate::matches(const PrivateKey& key) const {
  const bool matching = X509_check_private_key(certificate_.get(), key.get()) == 1;
  ERR_clear_error();
  return matching;
}

bool Certificate::is_for(Party party) const {
  const int purpose = party == Party::agent ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT;
  return X509_check_purpose(certificate_.get(), purpose, 0) == 1;
}

bool Certificate::is_signed_by(const Certificate& authority) const {
  X509* issuer = authority.certificate_.get();
  const bool is_signed = X509_check_issued(issuer, certificate_.get()) == X509_V_OK &&
                         X509_verify(certificate_.get(), X509_get0_pubkey(issuer)) == 1;
  ERR_clear_error();
  return is_signed;
}

}  // namespace floret
