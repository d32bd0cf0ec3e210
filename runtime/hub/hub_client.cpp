#include "runtime/hub/hub_client.hpp"

#include <algorithm>
#include <utility>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/hub/waiting.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr unsigned max_tries = 6;
constexpr Duration first_pause = 250ms;
constexpr Duration longest_pause = 60s;
constexpr Duration brief_patience = 4s;
constexpr int max_redirects = 8;
constexpr std::size_t max_answer_bytes = 32U << 20U;

std::optional<Duration> requested_pause(const HttpResponse& response) {
  std::string text = response.header("retry-after");
  if (text.empty() && response.status == 429) {  // The Hub's own form: "resolvers";r=0;t=55
    const std::string limit = response.header("ratelimit");
    if (const auto at = limit.find(";t="); at != std::string::npos) text = limit.substr(at + 3);
  }
  const auto seconds = leading_number<std::uint32_t>(text);
  if (!seconds) return std::nullopt;
  return std::min<Duration>(std::chrono::seconds(*seconds), longest_pause);
}

std::string trouble(const HttpResponse& response) {
  return response.failure.empty() ? fmt::format("HTTP {}", response.status) : response.failure;
}

}  // namespace

bool is_transient(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

Backoff::Backoff(std::string subject, std::string endpoint, Patience patience)
    : subject_(std::move(subject)), endpoint_(std::move(endpoint)) {
  if (patience == Patience::brief) deadline_ = Clock::now() + brief_patience;
}

std::optional<Duration> Backoff::time_limit() const {
  if (!deadline_) return std::nullopt;
  return *deadline_ - Clock::now();
}

void Backoff::wait_after(const HttpResponse& response, std::stop_token stop) {
  const Duration pause = requested_pause(response).value_or(first_pause * (1U << failures_));
  // With no network at all, a cached copy is wanted at once.
  const bool out_of_time = deadline_ && (response.status == 0 || Clock::now() + pause > *deadline_);
  if (++failures_ == max_tries || out_of_time) give_up(response);
  log::info("{}: {}; trying again in {}", subject_, trouble(response), format_duration(pause));
  pause_for(pause, stop);
}

void Backoff::give_up(const HttpResponse& response) const {
  if (response.status == 429) {
    fail(Fault::busy,
         "cannot get {}: {} is limiting requests (HTTP 429); try again later, or set HF_TOKEN for "
         "a higher limit",
         subject_, endpoint_);
  }
  fail(Fault::gone, "cannot get {} from {}: {}; check the network and HF_ENDPOINT, or try later",
       subject_, endpoint_, trouble(response));
}

HubClient::HubClient(HubSettings settings)
    : settings_(std::move(settings)), origin_(origin_of(settings_.endpoint)) {
  if (origin_.empty()) refuse("HF_ENDPOINT is not a URL: '{}'", settings_.endpoint);
}

HttpResponse HubClient::send(HttpRequest& request, std::stop_token stop) {
  std::string commit;
  for (int hop = 0; hop <= max_redirects; ++hop) {
    const std::string origin = origin_of(request.url);
    if (origin_.starts_with("https:") && !origin.starts_with("https:")) {
      fail(Fault::gone, "{} redirects to an address without TLS", settings_.endpoint);
    }
    if (!origin.starts_with("https:") && !origin.starts_with("http:")) {
      fail(Fault::gone, "{} redirects to an address that is not HTTP", settings_.endpoint);
    }
    const bool at_hub = origin == origin_;
    HttpResponse response = http_.send(request, at_hub ? settings_.token : "", stop);
    log::debug("{} {}: {}", request.on_body ? "GET" : "HEAD",
               request.url.substr(0, request.url.find('?')), trouble(response));
    if (commit.empty()) commit = response.header("x-repo-commit");
    response.headers["x-repo-commit"] = commit;
    if (response.redirect.empty()) return response;
    request.url = response.redirect;
    // A signed address on the CDN may be good for GET alone.
    if (!request.on_body && response.headers.contains("x-linked-size")) {
      response.status = 200;
      response.headers["content-length"] = response.header("x-linked-size");
      return response;
    }
  }
  fail(Fault::gone, "{} redirects more than {} times", settings_.endpoint, max_redirects);
}

HttpResponse HubClient::ask(HttpRequest& request, const std::string& subject, Patience patience,
                            std::stop_token stop, std::string* body) {
  if (body != nullptr) {
    request.on_body = [body, subject](const HttpResponse&, std::string_view bytes) {
      if (body->append(bytes).size() > max_answer_bytes) {
        fail(Fault::gone, "the answer about {} is over {}", subject, format_size(max_answer_bytes));
      }
    };
  }
  Backoff backoff(subject, settings_.endpoint, patience);
  for (const std::string url = request.url;; request.url = url) {
    if (body != nullptr) body->clear();
    request.time_limit = backoff.time_limit();
    HttpResponse response = send(request, stop);
    if (!is_transient(response)) return response;
    backoff.wait_after(response, stop);
  }
}

void HubClient::refuse_as(const HttpResponse& response, const std::string& subject) const {
  const std::string code = response.header("x-error-code");
  const std::string problem =
      fmt::format("cannot get {} from {} (HTTP {})", subject, settings_.endpoint, response.status);
  const char* token_advice = settings_.token.empty()
                                 ? "set HF_TOKEN to a token that may read it"
                                 : "check that the token (HF_TOKEN) is valid and may read it";
  if (code == "GatedRepo") {
    refuse("{}: the model is gated; accept its terms on its page, and {}", problem, token_advice);
  }
  if (code == "RevisionNotFound") refuse("{}: the model has no such revision", problem);
  if (response.status == 403) refuse("{}: access is denied; {}", problem, token_advice);
  if (response.status == 401 || response.status == 404) {
    refuse(
        "{}: there is no such model, revision or local folder; check the name, and if it is "
        "private, {}",
        problem, token_advice);
  }
  fail(Fault::gone, "{}; check HF_ENDPOINT", problem);
}

}  // namespace floret
