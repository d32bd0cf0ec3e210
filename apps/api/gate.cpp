#include "apps/api/gate.hpp"

#include <algorithm>

#include "apps/api/api_error.hpp"
#include "runtime/base/hasher.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"

namespace floret::api {
namespace {

constexpr std::size_t max_key_file_bytes = 1U << 20U;

// Comparing digests tells a guesser nothing by how long it takes.
std::string digest_of(std::string_view key) {
  Hasher hasher;
  hasher.add(key);
  return hasher.finish();
}

std::optional<std::string_view> key_in(const http::Request& request) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view header = request.header("authorization").value_or("");
  if (lower_case(header.substr(0, scheme.size())) != scheme) return std::nullopt;
  return trim(header.substr(scheme.size()));
}

}  // namespace

Gate::Gate(const std::optional<std::filesystem::path>& key_file, const std::string& listen_host)
    : own_names_(listen_host) {
  if (!key_file) return;
  const std::string text = read_text_file(*key_file, max_key_file_bytes);
  for (const auto [number, key] : filled_lines(text)) {
    if (!std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
      refuse("{}: line {} must hold one key, in ASCII and without spaces", key_file->string(),
             number);
    }
    key_digests_.insert(digest_of(key));
  }
  if (key_digests_.empty()) refuse("{} holds no key; write one on each line", key_file->string());
}

void Gate::check_origin(const http::Request& request) const {
  const std::string host = lower_case(request.header("host").value_or(""));
  const auto origin = request.header("origin");
  if (origin && lower_case(*origin) != "http://" + host &&
      lower_case(*origin) != "https://" + host) {
    throw ApiError(403, "pages from other origins may not use this server");
  }
  // A page that points its own name at this machine has the same origin, but it has no key.
  if (key_digests_.empty() && !own_names_.include_host_of(request)) {
    throw ApiError(403, fmt::format("to be reached as {}, this server needs --api-key-file",
                                    printable(host, 100)));
  }
}

void Gate::check_key(const http::Request& request) const {
  if (key_digests_.empty() || identify(request)) return;
  const char* cause =
      key_in(request) ? "the API key is wrong" : "send an API key, as 'Authorization: Bearer KEY'";
  throw ApiError(401, cause, {}, "invalid_api_key");
}

std::optional<std::string> Gate::identify(const http::Request& request) const {
  const auto key = key_in(request);
  const auto found = key ? key_digests_.find(digest_of(*key)) : key_digests_.end();
  return found == key_digests_.end() ? std::nullopt : std::optional(*found);
}

}  // namespace floret::api
