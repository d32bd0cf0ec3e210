#include "apps/web/page.hpp"

#include "apps/web/assets.hpp"
#include "runtime/overview/overview_json.hpp"

namespace floret {
namespace {

// However many pages are open, the nodes are asked no more often than this.
constexpr Duration survey_period = std::chrono::seconds(1);

// The last two make the browser refuse any string as markup, even from the page's own scripts.
constexpr std::string_view content_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string content_type(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "application/octet-stream";
}

http::Response guarded(std::string body, std::string type) {
  return {.body = std::move(body),
          .content_type = std::move(type),
          .headers = {{"Content-Security-Policy", std::string(content_policy)},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Referrer-Policy", "same-origin"},
                      {"Cache-Control", "no-store"}}};
}

}  // namespace

std::optional<http::Response> page_file(std::string_view path) {
  if (!path.starts_with('/')) return std::nullopt;
  const std::string_view wanted = path == "/" ? "index.html" : path.substr(1);
  for (const auto& [name, bytes] : page_assets()) {
    if (name == wanted) return guarded(std::string(bytes), content_type(name));
  }
  return std::nullopt;
}

http::Response swarm_snapshot(Swarm& swarm) {
  swarm.refresh(survey_period);
  return guarded(overview_for_page(Overview::of(swarm.peers(), swarm.unreachable())),
                 "application/json");
}

}  // namespace floret
