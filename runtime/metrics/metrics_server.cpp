#include "runtime/metrics/metrics_server.hpp"

#include "runtime/base/log.hpp"
#include "runtime/http/own_names.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

// Idle for longer than the usual time between two scrapes.
constexpr http::Limits limits{
    .body_bytes = 0, .connections = 32, .request_time = 5s, .idle_time = 75s, .write_time = 10s};

http::Response health(NodeState state) {
  return {state == NodeState::online ? 200 : 503,
          fmt::format("{{\"state\":\"{}\"}}\n", name_of(state)), "application/json"};
}

std::optional<http::Response> screen(const std::optional<http::OwnNames>& names,
                                     const http::Request& request) {
  if (names && !names->include_host_of(request)) {
    return http::Response{403, "on loopback, ask for this port by its address or as localhost\n"};
  }
  if (request.path != "/metrics" && request.path != "/health") {
    return http::Response{404, "a node serves /metrics and /health\n"};
  }
  if (request.method != "GET" && request.method != "HEAD") {
    return http::Response{.status = 405, .body = "use GET\n", .headers = {{"Allow", "GET, HEAD"}}};
  }
  return std::nullopt;
}

}  // namespace

std::unique_ptr<http::Server> serve_metrics(const Address& listen, const NodeMetrics& metrics,
                                            std::function<NodeReadings()> read) try {
  auto answer = [&metrics, read = std::move(read)](const http::Request& request,
                                                   const http::Reply& reply) {
    if (request.path == "/health") {
      reply.send(health(read().info.record.state));
    } else {
      reply.send({200, metrics.text(read()), "text/plain; version=0.0.4; charset=utf-8"});
    }
  };
  // Beyond loopback, Prometheus may know this machine by any name.
  std::optional<http::OwnNames> names;
  if (listen.is_loopback()) names.emplace(listen.host);
  auto server = std::make_unique<http::Server>(
      listen, limits, http::Handlers{std::move(answer), std::bind_front(screen, names)});
  log::info("metrics at http://{}/metrics", to_string(server->address()));
  return server;
} catch (const Error& error) {
  fail(error.fault(), "{}; choose another address with --metrics, or port 0 for any", error.what());
}

}  // namespace floret
