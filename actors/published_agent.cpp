#include "actors/published_agent.hpp"

#include <caf/openssl/publish.hpp>
#include <caf/scoped_actor.hpp>

#include "actors/agent.hpp"
#include "actors/node.hpp"
#include "actors/tls_config.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/net/probe.hpp"

namespace floret {
namespace {

Address with_port(Address listen) {
  const auto port = try_port(listen);
  if (!port) {
    fail(Fault::busy,
         "cannot listen on {}: it is in use, or not this machine's; choose another with --listen",
         to_string(listen));
  }
  return {std::move(listen.host), *port};
}

// Machines may share a home folder.
std::filesystem::path default_state_dir(const Address& listen) {
  return state_home() / "agents" / fmt::format("{}-{}-{}", host_name(), listen.host, listen.port);
}

}  // namespace

struct PublishedAgent::Inside {
  Inside(const Credentials& credentials, const Box<NodeBook>& book)
      : config(credentials),
        system(config.add_actor_factory(node_actor_type,
                                        std::bind_front(&Inside::spawn_for_operator, this))),
        agent(spawn_agent(system, book)) {}
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;

  ~Inside() {
    stop();
    stop();  // Without waiting for clients.
    watcher->wait_for(agent);
  }

  /// The agent hears of the node from here, so an operator that dies leaves no orphan.
  caf::actor_factory_result spawn_for_operator(caf::actor_config&, const caf::message& arguments) {
    if (!arguments.match_elements<std::string, std::string>()) return {};
    const NodeActor node = spawn_node(system, arguments.get_as<std::string>(1));
    tell(agent, msg::adopt_v, arguments.get_as<std::string>(0), box(node));
    return {caf::actor_cast<caf::strong_actor_ptr>(node), {}};
  }

  void stop() const { tell_urgently_if(true, agent, msg::stop_v); }

  TlsConfig config;
  caf::actor_system system;
  caf::scoped_actor watcher{system};
  AgentActor agent;
};

PublishedAgent::PublishedAgent(const Credentials& credentials, const Address& listen,
                               const std::optional<std::filesystem::path>& state_dir)
    : address_(with_port(listen)) {
  const NodeBook::Settings settings{
      std::filesystem::absolute(state_dir.value_or(default_state_dir(address_))), address_.host,
      credentials.swarm_key, try_port};
  inside_ =
      std::make_unique<Inside>(credentials, std::make_shared<NodeBook>(settings, Clock::now()));
  // Untyped, since CAF would compare interfaces, and turn away every other release.
  const auto port = caf::openssl::publish(caf::actor_cast<caf::actor>(inside_->agent),
                                          address_.port, address_.host.c_str(), /*reuse=*/true);
  if (!port) {
    fail(Fault::busy, "cannot listen on {}: {}", to_string(address_),
         explain(inside_->system, port.error()));
  }
}

PublishedAgent::~PublishedAgent() = default;

void PublishedAgent::wait() {
  caf::error cause;
  inside_->watcher->monitor(inside_->agent);
  inside_->watcher->receive([&](const caf::down_msg& down) { cause = down.reason; });
  if (cause) fail(Fault::internal, "the agent died: {}", explain(inside_->system, cause));
}

void PublishedAgent::stop() const { inside_->stop(); }

}  // namespace floret
