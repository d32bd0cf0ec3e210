#pragma once

#include <stop_token>
#include <string>

#include "runtime/hub/http.hpp"
#include "runtime/hub/settings.hpp"

namespace floret {

/// How long to go on trying. Brief is for when a cached copy can stand in for the answer.
enum class Patience { brief, full };

/// Whether the same request might fare better a little later.
bool is_transient(const HttpResponse& response);

/// The pauses between the tries of one request.
class Backoff {
public:
  /// `subject` names what is being asked for.
  Backoff(std::string subject, std::string endpoint, Patience patience);

  /// How long the next try may take.
  std::optional<Duration> time_limit() const;
  /// Waits until the next try is due. If none is left, fails with what went wrong.
  void wait_after(const HttpResponse& response, std::stop_token stop);
  /// A try that got somewhere earns a fresh set.
  void reset() { failures_ = 0; }

private:
  [[noreturn]] void give_up(const HttpResponse& response) const;

  std::string subject_;
  std::string endpoint_;
  std::optional<Time> deadline_;
  unsigned failures_ = 0;
};

/// Requests to the Hub, with its token, its redirects and its errors.
class HubClient {
public:
  explicit HubClient(HubSettings settings);

  const HubSettings& settings() const { return settings_; }

  /// One try. Follows redirects, except one that already answers a HEAD by giving the file's size.
  /// `request.url` is left at the last place asked.
  HttpResponse send(HttpRequest& request, std::stop_token stop);
  /// Tries until the answer is a final one, good or bad. `body` gets that of a GET.
  HttpResponse ask(HttpRequest& request, const std::string& subject, Patience patience,
                   std::stop_token stop, std::string* body = nullptr);
  /// Explains a final answer that is not a success.
  [[noreturn]] void refuse_as(const HttpResponse& response, const std::string& subject) const;

private:
  HubSettings settings_;
  std::string origin_;
  HttpClient http_;
};

}  // namespace floret
