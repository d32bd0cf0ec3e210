#include "runtime/hub/http.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

#include <curl/curl.h>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/version.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

constexpr long connect_seconds = 10;
constexpr long stall_seconds = 30;
constexpr std::size_t max_idle_lines = 16;
constexpr std::size_t max_unwanted_body = 1U << 20U;

/// One request's libcurl handle, and what its callbacks collect.
class Exchange {
public:
  Exchange(const HttpRequest& request, const std::string& bearer_token) : request_(request) {
    if (!handle_) fail(Fault::internal, "libcurl cannot start");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, fmt::format("floret/{}", release_version()).c_str());
    set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // A stop does not wait for a name lookup that hangs.
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_WRITEFUNCTION, &Exchange::receive);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_BUFFERSIZE, 256L << 10U);
    set(CURLOPT_CONNECTTIMEOUT, connect_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, stall_seconds);
    if (const auto& limit = request.time_limit) {
      set(CURLOPT_TIMEOUT_MS, std::max(1L, static_cast<long>(to_seconds(*limit) * 1e3)));
    }
    if (const auto& range = request.range) {
      set(CURLOPT_RANGE, fmt::format("{}-{}", range->begin, range->end - 1).c_str());
    }
    if (!bearer_token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, bearer_token.c_str());
    }
    for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {  // The last one wins.
      if (const auto bundle = environment(variable)) set(CURLOPT_CAINFO, bundle->c_str());
    }
  }

  CURL* handle() const { return handle_.get(); }

  HttpResponse finish(CURLcode result) {
    if (thrown_) std::rethrow_exception(thrown_);
    read_head();
    if (result == CURLE_OK) return std::move(response_);
    response_.failure =
        error_text_.front() == '\0' ? curl_easy_strerror(result) : error_text_.data();
    if (result == CURLE_SSL_CACERT_BADFILE) {
      fail(Fault::gone,
           "cannot trust {}: {}; it must be there, and hold certificates in PEM, in ASCII with LF "
           "or CRLF",
           origin_of(request_.url), response_.failure);
    }
    if (result == CURLE_PEER_FAILED_VERIFICATION) {
      fail(Fault::gone, "cannot trust {}: {}; set SSL_CERT_FILE to a bundle that vouches for it",
           origin_of(request_.url), response_.failure);
    }
    return std::move(response_);
  }

private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle(), option, value);
  }

  void read_head() {
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &response_.status);
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(handle(), CURLH_HEADER, -1, header)) != nullptr) {
      response_.headers[lower_case(header->name)] = header->value;
    }
    const char* redirect = nullptr;
    curl_easy_getinfo(handle(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) response_.redirect = redirect;
  }

  bool take(std::string_view bytes) {
    if (response_.status == 0) read_head();
    if (!response_.ok()) return (unwanted_ += bytes.size()) <= max_unwanted_body;
    request_.on_body(response_, bytes);
    return true;
  }

  // No exception may pass through libcurl.
  static std::size_t receive(const char* bytes, std::size_t, std::size_t count, void* self) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      return exchange.take({bytes, count}) ? count : CURL_WRITEFUNC_ERROR;
    } catch (...) {
      exchange.thrown_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  const HttpRequest& request_;
  HttpResponse response_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::size_t unwanted_ = 0;
  std::exception_ptr thrown_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

/// Runs one exchange at a time. A multi handle keeps its connections, and can be woken to stop.
class HttpClient::Line {
public:
  CURLcode run(CURL* exchange, std::stop_token stop) {
    CURLM* multi = multi_.get();
    const std::stop_callback wake(stop, [multi] { curl_multi_wakeup(multi); });
    int running = 0;
    curl_multi_add_handle(multi, exchange);
    while (curl_multi_perform(multi, &running) == CURLM_OK && running > 0 &&
           !stop.stop_requested()) {
      curl_multi_poll(multi, nullptr, 0, 1000, nullptr);
    }
    int queued = 0;
    const CURLMsg* done = curl_multi_info_read(multi, &queued);
    const CURLcode result = done == nullptr ? CURLE_ABORTED_BY_CALLBACK : done->data.result;
    curl_multi_remove_handle(multi, exchange);
    return result;
  }

private:
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                               curl_multi_cleanup};
};

HttpClient::HttpClient() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail(Fault::internal, "libcurl cannot start");
}

HttpClient::~HttpClient() = default;

HttpResponse HttpClient::send(const HttpRequest& request, const std::string& bearer_token,
                              std::stop_token stop) {
  check_not_stopped(stop);
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Line>());
  std::unique_ptr<Line> line = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();

  Exchange exchange(request, bearer_token);
  const CURLcode result = line->run(exchange.handle(), stop);
  check_not_stopped(stop);

  lock.lock();
  if (idle_.size() < max_idle_lines) idle_.push_back(std::move(line));
  return exchange.finish(result);
}

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const CurlText owned(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST),
                     part(CURLUPART_PORT));
}

std::string url_encode(std::string_view text) {
  const CurlText encoded(curl_easy_escape(nullptr, std::string(text).c_str(), 0), curl_free);
  if (!encoded) refuse("'{}' is too long for a URL", printable(text, 80));
  return encoded.get();
}

}  // namespace floret
