#include "runtime/http/server.hpp"

#include <array>
#include <set>
#include <thread>
#include <tuple>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <netinet/tcp.h>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/http/framing.hpp"
#include "runtime/http/reply_slot.hpp"

namespace floret::http {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Tcp = asio::ip::tcp;
using Code = boost::system::error_code;

// Closing with bytes unread resets the connection, and the client may then lose the answer.
constexpr Duration linger_time = 2s;
constexpr Duration rest_after_failed_accept = 100ms;
constexpr std::size_t most_being_refused = 64;

class Connection;

struct Site {
  Limits limits;
  Handlers handlers;
  std::set<std::shared_ptr<Connection>> admitted;
  std::set<std::shared_ptr<Connection>> refused;
  std::size_t body_room = 0;  ///< Promised to the requests that are arriving.
};

Address address_of(const Tcp::endpoint& endpoint) {
  return {endpoint.address().to_string(), endpoint.port()};
}

/// A client that leaves its network closes nothing, and would be worked for until the buffers fill.
void give_up_after(Duration silence, int socket) {
  const auto set = [&](int level, int option, std::int64_t value) {
    const int number = static_cast<int>(value);
    ::setsockopt(socket, level, option, &number, sizeof number);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
    set(IPPROTO_TCP, option, std::max<std::int64_t>(silence / 3s, 1));
  }
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, silence / 1ms);
}

/// It is always reading, which is how it learns at once that its client has gone.
class Connection : public std::enable_shared_from_this<Connection> {
public:
  Connection(asio::io_context& io, Site& site, Tcp::socket socket)
      : io_(io), site_(site), socket_(std::move(socket)), timer_(io) {
    Code ignored;
    std::ignore = socket_.set_option(Tcp::no_delay(true), ignored);
    give_up_after(site.limits.write_time, socket_.native_handle());
    client_ = address_of(socket_.remote_endpoint(ignored));
  }

  void start(bool is_admitted) {
    guarded([&] {
      await_request();
      if (!is_admitted) {
        turn_away(503, fmt::format("busy: {} connections are open", site_.limits.connections));
      }
      read();
    });
  }

  /// Since when it has waited for a header, or never.
  Time idle_since() const { return idle_since_; }

  void close() {
    const auto self = shared_from_this();
    phase_ = Phase::closed;
    Code ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
    release_body_room();
    site_.admitted.erase(self);
    site_.refused.erase(self);
    if (const auto slot = std::exchange(slot_, nullptr)) slot->hang_up();
  }

private:
  enum class Phase { idle, receiving, answering, lingering, closed };

  template <class Action>
  void guarded(Action action) try {
    if (phase_ != Phase::closed) action();
  } catch (const std::exception& error) {
    log::warn("dropped the HTTP client {}: {}", to_string(client_), error.what());
    close();
  }

  /// What to do when a read or a write has moved some bytes.
  auto then(void (Connection::*next)(std::size_t)) {
    return [this, self = shared_from_this(), next](const Code& error, std::size_t bytes) {
      guarded([&] { error ? close() : (this->*next)(bytes); });
    };
  }

  /// Any thread may call the result, which has `next` run soon on the server's.
  std::function<void()> waker(void (Connection::*next)()) {
    return [&io = io_, weak = weak_from_this(), next] {
      asio::post(io, [weak, next] {
        if (const auto self = weak.lock()) self->guarded([&] { std::invoke(next, *self); });
      });
    };
  }

  void allow(Duration time) {
    timer_.expires_after(time);
    timer_.async_wait([this, self = shared_from_this()](const Code& cancelled) {
      // It may have been set again after it fired.
      if (!cancelled && timer_.expiry() <= Clock::now()) guarded([this] { time_out(); });
    });
  }

  void allow_any_time() { timer_.expires_at(Time::max()); }

  void time_out() {
    if (phase_ != Phase::receiving) {
      close();
      return;
    }
    turn_away(408, "a request must arrive within " + format_duration(site_.limits.request_time));
  }

  void await_request() {
    phase_ = Phase::idle;
    idle_since_ = Clock::now();
    reader_ = std::make_unique<RequestReader>(site_.limits);
    manner_ = {};
    allow(site_.limits.idle_time);
  }

  void read() { socket_.async_read_some(asio::buffer(arrived_), then(&Connection::take_input)); }

  void take_input(std::size_t bytes) {
    if (phase_ == Phase::answering && input_.size() + bytes > site_.limits.header_bytes) {
      // Too much is sent ahead of its turn. The client sends it again on another connection.
      manner_.keep_alive = false;
    } else if (phase_ != Phase::lingering) {
      input_.append(arrived_.data(), bytes);
      parse();
    }
    read();
  }

  void parse() {
    if (phase_ == Phase::idle && !input_.empty()) {
      phase_ = Phase::receiving;
      allow(site_.limits.request_time);
    }
    while (phase_ == Phase::receiving) {
      switch (reader_->read(input_)) {
        case RequestReader::Event::starved: return;
        case RequestReader::Event::header: screen(); break;
        case RequestReader::Event::complete: dispatch(); break;
        case RequestReader::Event::refused:
          turn_away(reader_->refusal_status, reader_->refusal);
          break;
      }
    }
  }

  void screen() {
    manner_ = reader_->manner;
    reader_->request.client = client_;
    idle_since_ = Time::max();
    const auto& hook = site_.handlers.screen;
    if (auto refusal = hook ? hook(reader_->request) : std::nullopt) {
      turn_away(std::move(*refusal));
    } else if (site_.body_room + reader_->body_room > site_.limits.all_bodies_bytes) {
      turn_away(429, "busy: too many large requests are arriving");
    } else {
      site_.body_room += body_room_ = reader_->body_room;
      if (manner_.awaits_continue) write("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void release_body_room() { site_.body_room -= std::exchange(body_room_, 0); }

  void turn_away(int status, const std::string& cause) {
    turn_away(site_.handlers.explain(status, cause));
  }

  // The rest of the request is unread, so the connection cannot carry another.
  void turn_away(Response response) {
    manner_.keep_alive = false;
    open_reply().send(std::move(response));
    flush();
  }

  void dispatch() {
    try {
      site_.handlers.answer(std::move(reader_->request), open_reply());
    } catch (const std::exception& error) {
      log::warn("an HTTP request failed: {}", error.what());
    }
    flush();
  }

  Reply open_reply() {
    phase_ = Phase::answering;
    answer_is_whole_ = false;
    release_body_room();
    allow(site_.limits.write_time);
    slot_ = std::make_shared<ReplySlot>(site_.limits.unsent_bytes, waker(&Connection::flush));
    return Reply(slot_);
  }

  void flush() {
    if (phase_ != Phase::answering || !slot_) return;
    if (slot_->has_overflowed()) {
      close();
      return;
    }
    if (!output_.empty()) return;
    ReplySlot::Load load = slot_->take();
    if (load.state == ReplySlot::State::abandoned && !load.is_stream) {
      Response apology = site_.handlers.explain(500, "the server failed to answer");
      std::string body = std::exchange(apology.body, {});
      load = {ReplySlot::State::complete, std::move(apology), false, std::move(body)};
    }
    answer_is_whole_ = load.state == ReplySlot::State::complete;
    if (std::string bytes = encode(load); !bytes.empty()) {
      allow(site_.limits.write_time);
      write(std::move(bytes));
    } else if (answer_is_whole_) {
      finish();
    } else if (load.state == ReplySlot::State::abandoned) {
      close();
    } else {
      allow_any_time();
    }
  }

  std::string encode(const ReplySlot::Load& load) {
    std::string bytes;
    if (load.head) {
      const auto length = load.is_stream ? std::nullopt : std::optional(load.bytes.size());
      bytes = encode_head(*load.head, length, manner_);
      manner_.wants_body = manner_.wants_body && has_body(load.head->status);
    }
    if (!manner_.wants_body) return bytes;
    if (!load.is_stream || !manner_.knows_chunks) return bytes + load.bytes;
    if (!load.bytes.empty()) bytes += encode_chunk(load.bytes);
    return answer_is_whole_ ? bytes + encode_chunk("") : bytes;
  }

  void write(std::string bytes) {
    output_ = std::move(bytes);
    written_ = 0;
    write_rest();
  }

  void write_rest() {
    socket_.async_write_some(asio::buffer(output_) + written_, then(&Connection::note_written));
  }

  void note_written(std::size_t bytes) {
    written_ += bytes;
    if (written_ < output_.size()) {
      write_rest();
      return;
    }
    output_ = std::string();
    if (phase_ == Phase::answering && answer_is_whole_) {
      finish();
    } else {
      flush();
    }
  }

  void finish() {
    slot_.reset();
    if (manner_.keep_alive) {
      await_request();
      if (input_.empty()) return;
      // Through the queue, so that a run of requests sent ahead does not deepen the stack.
      waker (&Connection::parse)();
      return;
    }
    phase_ = Phase::lingering;
    Code ignored;
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    allow(linger_time);
  }

  asio::io_context& io_;
  Site& site_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  Address client_;
  Phase phase_ = Phase::idle;

  std::array<char, 16U << 10U> arrived_{};
  std::string input_;
  std::unique_ptr<RequestReader> reader_;
  Manner manner_;
  Time idle_since_ = Time::max();
  std::size_t body_room_ = 0;

  std::shared_ptr<ReplySlot> slot_;
  std::string output_;
  std::size_t written_ = 0;
  bool answer_is_whole_ = false;
};

Tcp::acceptor open_acceptor(asio::io_context& io, const Address& listen) try {
  const auto candidates = resolve(listen);
  if (candidates.empty()) refuse("cannot listen on {}: no such host", to_string(listen));
  return {io, {asio::ip::make_address(candidates.front().numeric().host), listen.port}};
} catch (const boost::system::system_error& error) {
  fail(error.code() == asio::error::address_in_use ? Fault::busy : Fault::mistake,
       "cannot listen on {}: {}", to_string(listen), error.code().message());
}

}  // namespace

class Server::Inside {
public:
  Inside(const Address& listen, Limits limits, Handlers handlers)
      : site_{limits, std::move(handlers)},
        acceptor_(open_acceptor(io_, listen)),
        address_(address_of(acceptor_.local_endpoint())),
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
      for (const auto& connection : std::exchange(site_.admitted, {})) connection->close();
      for (const auto& connection : std::exchange(site_.refused, {})) connection->close();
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

  bool make_room() {
    if (site_.admitted.size() < site_.limits.connections) return true;
    const auto idlest = std::ranges::min(site_.admitted, {}, &Connection::idle_since);
    if (idlest->idle_since() > Clock::now() - site_.limits.idle_time_when_full) return false;
    idlest->close();
    return true;
  }

  void admit(Tcp::socket socket) try {
    const bool has_room = make_room();
    if (!has_room && site_.refused.size() >= most_being_refused) return;
    const auto connection = std::make_shared<Connection>(io_, site_, std::move(socket));
    (has_room ? site_.admitted : site_.refused).insert(connection);
    connection->start(has_room);
  } catch (const std::exception& error) {
    log::warn("dropped an HTTP client: {}", error.what());
  }

  asio::io_context io_{1};
  Site site_;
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
