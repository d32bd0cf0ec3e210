#include "actors/remote_agent.hpp"

#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/scoped_actor.hpp>

#include "actors/catalogue.hpp"
#include "actors/tls_config.hpp"
#include "runtime/base/text.hpp"
#include "runtime/cluster/handshake.hpp"

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr Duration time_to_connect = 5s;
constexpr Duration time_to_answer = TlsConfig::silence_allowed;
constexpr Duration time_to_survey = 1h;

/// Each has an actor system of its own. In a shared one, CAF would route between the agents, take
/// two containers with the same process id for one machine, and connect to one at a time.
class RemoteAgent final : public AgentLink {
public:
  RemoteAgent(const Credentials& credentials, const Address& address)
      : config_(credentials), system_(config_.set("scheduler.max-threads", 1)) {
    const auto middleman = system_.openssl_manager().actor_handle();
    self_->request(middleman, time_to_connect, caf::connect_atom_v, address.host, address.port)
        .receive(
            [&](const caf::node_id&, const caf::strong_actor_ptr& published,
                const std::set<std::string>&) { agent_ = caf::actor_cast<AgentActor>(published); },
            [&](const caf::error& error) {
              fail(Fault::gone, "cannot connect: {}", explain(system_, error));
            });
    if (!agent_) fail(Fault::gone, "what listens there is no agent");
    self_->monitor(agent_);
  }

  AgentReport report() override {
    return from_text<AgentReport>(call(time_to_answer, msg::report_v));
  }

  Survey survey(const std::string& config) override {
    return from_text<Survey>(call(time_to_survey, msg::survey_v, config));
  }

  void spawn(const NodeOrder& order) override {
    const std::string config = call(time_to_answer, msg::enrol_v, to_text(order));
    if (config.empty()) return;  // Its report will say why.
    const auto node = system_.middleman().remote_spawn<caf::actor>(
        agent_.node(), node_actor_type, caf::make_message(order.name(), config), time_to_answer);
    if (!node) fail(Fault::gone, "cannot spawn a node: {}", explain(system_, node.error()));
  }

  void stop(const std::string& node) override { call(time_to_answer, msg::dismiss_v, node); }
  void retry(const std::string& node) override { call(time_to_answer, msg::retry_v, node); }

private:
  // Not a CAF request, which would sit out its timeout after the connection has been lost.
  template <class... Arguments>
  std::string call(Duration timeout, const Arguments&... arguments) {
    self_->send(caf::actor_cast<caf::actor>(agent_), arguments...);
    std::string reply;
    std::optional<Error> failure;
    self_->receive(
        [&](const std::string& text) { reply = text; },
        [&](const caf::error& error) {
          const auto own = from_caf(error);
          // What is gone for the agent, such as the Hub, does not end this connection.
          const bool is_mistake = own && own->fault() == Fault::mistake;
          failure.emplace(is_mistake ? Fault::mistake : Fault::internal,
                          printable(explain(system_, error), 1000));
        },
        [&](const caf::down_msg&) { failure.emplace(Fault::gone, "the connection has ended"); },
        caf::after(timeout) >>
            [&] { failure.emplace(Fault::gone, "no answer in " + format_duration(timeout)); });
    if (failure) throw Error(*failure);
    return reply;
  }

  TlsConfig config_;
  caf::actor_system system_;
  caf::scoped_actor self_{system_};
  AgentActor agent_;
};

}  // namespace

std::unique_ptr<AgentLink> connect_to_agent(const Credentials& credentials, const Address& agent) {
  try_handshake(agent, credentials, time_to_connect);
  return std::make_unique<RemoteAgent>(credentials, agent);
}

}  // namespace floret
