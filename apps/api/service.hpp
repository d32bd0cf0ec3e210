#pragma once

#include <future>
#include <list>
#include <mutex>

#include "apps/api/answer_places.hpp"
#include "apps/api/gate.hpp"
#include "apps/api/request.hpp"
#include "runtime/http/server.hpp"

namespace floret::api {

/// The routes of `floret api`. Each completion has threads of its own, and the rest is answered on
/// the server's. Destroying it cancels what is under way.
class Service {
public:
  Service(const Address& listen, Gate gate, int max_concurrent, std::shared_ptr<Swarm> swarm,
          std::vector<ServedModel> models);

  const Address& address() const { return server_.address(); }

private:
  std::optional<http::Response> screen(const http::Request& request);
  void route(http::Request request, const http::Reply& reply);
  http::Response look_up(const std::string& path) const;
  Json describe(const ServedModel& model) const;
  CompletionRequest understand(CompletionKind kind, std::string_view body,
                               const std::stop_token& client_gone);
  void work_on(CompletionKind kind, http::Request request, const http::Reply& reply,
               std::unique_ptr<AnswerPlaces::Held> places);

  Gate gate_;
  AnswerPlaces places_;
  std::shared_ptr<Swarm> swarm_;
  std::vector<ServedModel> models_;
  std::int64_t started_;
  std::mutex large_body_turn_;
  std::list<std::future<void>> workers_;
  http::Server server_;  // Last, so that its clients are gone before their workers are awaited.
};

}  // namespace floret::api
