#include "apps/api/service.hpp"

#include <ctime>

#include <malloc.h>

#include "apps/api/completion.hpp"
#include "apps/web/page.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace floret::api {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view models_path = "/v1/models";
constexpr std::size_t large_body_bytes = 64U << 10U;

http::Limits limits_for(int max_concurrent) {
  // Enough connections that a crowd is told 429, and to try again.
  return {.body_bytes = 2U << 20U,
          .connections = std::max<std::size_t>(1024, 16UL * max_concurrent),
          // A client that closes first never sends into a connection that is being closed.
          .idle_time = 75s};
}

std::optional<CompletionKind> kind_at(std::string_view path) {
  if (path == "/v1/chat/completions") return CompletionKind::chat;
  if (path == "/v1/completions") return CompletionKind::completions;
  return std::nullopt;
}

bool needs_key(std::string_view path) { return path.starts_with("/v1/") || path == "/swarm"; }

http::Response explain(int status, const std::string& cause) {
  return ApiError(status, cause).response();
}

}  // namespace

Service::Service(const Address& listen, Gate gate, int max_concurrent, std::shared_ptr<Swarm> swarm,
                 std::vector<ServedModel> models)
    : gate_(std::move(gate)),
      places_(max_concurrent),
      swarm_(std::move(swarm)),
      models_(std::move(models)),
      started_(std::time(nullptr)),
      server_(listen, limits_for(max_concurrent),
              {.answer = std::bind_front(&Service::route, this),
               .screen = std::bind_front(&Service::screen, this),
               .identify = std::bind_front(&Gate::identify, &gate_),
               .explain = explain}) {}

// Before the body is read, so that a request that is turned away costs no memory.
std::optional<http::Response> Service::screen(const http::Request& request) try {
  gate_.check_origin(request);
  if (needs_key(request.path)) gate_.check_key(request);
  const bool reads = request.method == "GET" || request.method == "HEAD";
  if (!kind_at(request.path)) {
    if (reads) return std::nullopt;
    throw ApiError(404, fmt::format("there is no {} {}", printable(request.method, 20),
                                    printable(request.path, 200)));
  }
  if (request.method != "POST") {
    http::Response response = explain(405, "use POST");
    response.headers.emplace_back("Allow", "POST");
    return response;
  }
  places_.check(request.client);
  return std::nullopt;
} catch (const std::exception& error) {
  return ApiError::of(error).response();
}

void Service::route(http::Request request, const http::Reply& reply) try {
  const auto kind = kind_at(request.path);
  if (!kind) {
    reply.send(look_up(request.path));
    return;
  }
  workers_.remove_if(
      [](const auto& worker) { return worker.wait_for(0s) == std::future_status::ready; });
  auto places = std::make_unique<AnswerPlaces::Held>(places_, request.client);
  workers_.push_back(std::async(std::launch::async, &Service::work_on, this, *kind,
                                std::move(request), reply, std::move(places)));
} catch (const std::exception& error) {
  reply.send(ApiError::of(error).response());
}

http::Response Service::look_up(const std::string& path) const {
  if (path == "/health") return json_response({{"status", "ok"}});
  if (path == "/swarm") return swarm_snapshot(*swarm_);
  if (path == models_path) {
    Json list = Json::array();
    for (const ServedModel& model : models_) list.push_back(describe(model));
    return json_response({{"object", "list"}, {"data", list}});
  }
  if (path.starts_with(fmt::format("{}/", models_path))) {
    return json_response(describe(find_model(models_, path.substr(models_path.size() + 1))));
  }
  if (auto file = page_file(path)) return std::move(*file);
  throw ApiError(404,
                 fmt::format("there is nothing at {}; the API is under /v1", printable(path, 200)));
}

Json Service::describe(const ServedModel& model) const {
  return {{"id", model.id},
          {"object", "model"},
          {"created", started_},
          {"owned_by", "floret"},
          {"max_model_len", model.model->context_length()}};
}

// Parsing and tokenizing take many times a body's size, and only then is a prompt known to be too
// long. So large bodies take turns.
CompletionRequest Service::understand(CompletionKind kind, std::string_view body,
                                      const std::stop_token& client_gone) {
  std::unique_lock turn(large_body_turn_, std::defer_lock);
  if (body.size() > large_body_bytes) turn.lock();
  if (client_gone.stop_requested()) fail(Fault::gone, "the request was cancelled");
  return parse_request(kind, body, models_);
}

// Places are given back before the last byte is sent, so a client's next request finds them free.
void Service::work_on(CompletionKind kind, http::Request request, const http::Reply& reply,
                      std::unique_ptr<AnswerPlaces::Held> places) try {
  const CompletionRequest wanted =
      understand(kind, std::exchange(request.body, {}), reply.client_gone());
  // Before anything is made for each choice, since a list of prompts can ask for millions.
  places->grow_to(wanted.choices());
  Answer answer(wanted, reply);
  try {
    const std::string cache_scope = gate_.identify(request).value_or("api");
    const Usage usage = complete(wanted, cache_scope, reply.client_gone(), answer);
    places.reset();
    answer.finish(usage);
  } catch (const std::exception& cause) {
    places.reset();
    const ApiError error = ApiError::of(cause);
    if (error.status() >= 500 && !reply.client_gone().stop_requested())
      log::warn("{}", error.what());
    answer.fail(error);
  }
  // Tens of megabytes that a crowd's logits took would otherwise stay with the process.
  if (places_.is_idle()) ::malloc_trim(0);
} catch (const std::exception& error) {
  places.reset();
  reply.send(ApiError::of(error).response());
}

}  // namespace floret::api
