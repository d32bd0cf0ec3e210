#include "runtime/http/server.hpp"

#include <set>
#include <thread>
#include <tuple>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/greediest.hpp"
#include "runtime/base/log.hpp"
#include "runtime/http/connection.hpp"

namespace floret::http {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using Code = boost::system::error_code;
using Connections = std::set<std::shared_ptr<Connection>>;

constexpr Duration rest_after_failed_accept = std::chrono::milliseconds(100);
constexpr std::size_t most_being_refused = 64;

Tcp::acceptor open_acceptor(asio::io_context& io, const Address& listen) try {
  const auto candidates = resolve(listen);
  if (candidates.empty()) refuse("cannot listen on {}: no such host", to_string(listen));
  return {io, {asio::ip::make_address(candidates.front().numeric().host), listen.port}};
} catch (const boost::system::system_error& error) {
  fail(error.code() == asio::error::address_in_use ? Fault::busy : Fault::mistake,
       "cannot listen on {}: {}", to_string(listen), error.code().message());
}

/// The one that must give way, of those that `hold` anything. Equals go in the `order` of time.
template <class Hold, class Order>
std::shared_ptr<Connection> choose(const Connections& connections, Hold hold, Order order) {
  std::vector<Connection*> holders;
  for (const auto& connection : connections) {
    if (std::invoke(hold, *connection) > 0) holders.push_back(connection.get());
  }
  std::ranges::sort(holders, order, &Connection::since);
  std::vector<Holding<std::string_view>> holdings;
  holdings.reserve(holders.size());
  for (const Connection* holder : holders) {
    holdings.push_back({holder->client(), std::invoke(hold, *holder)});
  }
  return holders.at(greediest(holdings))->shared_from_this();
}

}  // namespace

class Server::Inside {
public:
  Inside(const Address& listen, Limits limits, Handlers handlers)
      : site_{limits, std::move(handlers), std::bind_front(&Inside::fit_bodies, this),
              std::bind_front(&Inside::forget, this)},
        acceptor_(open_acceptor(io_, listen)),
        address_{acceptor_.local_endpoint().address().to_string(),
                 acceptor_.local_endpoint().port()},
        rest_(io_) {
    accept();
    thread_ = std::jthread([this] { io_.run(); });
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;

  // The thread ends when it has nothing left to wait for.
  ~Inside() {
    asio::post(io_, [this] {
      Code ignored;
      std::ignore = acceptor_.close(ignored);
      rest_.cancel();
      for (const auto& connection : std::exchange(admitted_, {})) connection->close();
      for (const auto& connection : std::exchange(refused_, {})) connection->close();
    });
  }

  const Address& address() const { return address_; }

private:
  void accept() {
    acceptor_.async_accept([this](const Code& error, Tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (!error) {
        admit(std::move(socket));
        accept();
        return;
      }
      // Most likely out of descriptors, which trying again at once would not mend.
      rest_.expires_after(rest_after_failed_accept);
      rest_.async_wait([this](const Code&) { accept(); });
    });
  }

  void admit(Tcp::socket socket) try {
    const auto connection = std::make_shared<Connection>(site_, std::move(socket));
    admitted_.insert(connection);
    connection->start();
    fit_connections();
  } catch (const std::exception& error) {
    log::warn("dropped an HTTP client: {}", error.what());
  }

  // The oldest, so that a newcomer has time to say who it is, even from a crowded address.
  void fit_connections() {
    if (admitted_.size() <= site_.limits.connections) return;
    const auto waiting = [](const Connection& each) { return each.awaits_handler() ? 0UL : 1UL; };
    const auto loser = choose(admitted_, waiting, std::less());
    if (refused_.size() >= most_being_refused) {
      loser->close();
      return;
    }
    refused_.insert(admitted_.extract(loser));
    loser->give_way(503, fmt::format("busy: {} connections are open", site_.limits.connections));
  }

  // Of equals the newest, so that under any load some bodies arrive whole.
  void fit_bodies() {
    std::size_t claimed = 0;
    for (const auto& connection : admitted_) claimed += connection->body_room();
    while (claimed > site_.limits.all_bodies_bytes) {
      const auto loser = choose(admitted_, &Connection::body_room, std::greater());
      claimed -= loser->body_room();
      loser->give_way(429, "busy: too many large requests are arriving");
    }
  }

  void forget(const std::shared_ptr<Connection>& connection) {
    admitted_.erase(connection);
    refused_.erase(connection);
  }

  asio::io_context io_{1};
  Site site_;
  Connections admitted_;
  Connections refused_;  ///< They are being told so.
  Tcp::acceptor acceptor_;
  Address address_;
  asio::steady_timer rest_;
  std::jthread thread_;
};

Server::Server(const Address& listen, Limits limits, Handlers handlers)
    : inside_(std::make_unique<Inside>(listen, limits, std::move(handlers))) {}

Server::~Server() = default;

const Address& Server::address() const { return inside_->address(); }

}  // namespace floret::http
