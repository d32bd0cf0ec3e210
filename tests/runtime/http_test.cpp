#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include <netinet/in.h>
#include <sys/socket.h>

#include "runtime/base/files.hpp"
#include "runtime/http/server.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

using namespace std::chrono_literals;
using http::Reply;
using http::Request;
using http::Response;

constexpr auto patience = 30s;

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string body_of(const std::string& answer) {
  return answer.substr(answer.find("\r\n\r\n") + 4);
}

std::string get(const std::string& target) { return "GET " + target + " HTTP/1.1\r\n\r\n"; }

std::string announcing(int length) {
  return fmt::format("PUT / HTTP/1.1\r\nContent-Length: {}\r\nExpect: 100-continue\r\n\r\n",
                     length);
}

class Client {
public:
  explicit Client(const Address& server, std::string_view first = "",
                  const char* from = "127.0.0.1")
      : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval limit{patience.count(), 0};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    const SocketAddress source = resolve({from}).front();
    REQUIRE(::bind(socket_.get(), source.get(), source.length) == 0);
    const SocketAddress target = resolve(server).front();
    REQUIRE(::connect(socket_.get(), target.get(), target.length) == 0);
    send(first);
  }

  void send(std::string_view bytes) {
    ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  /// As if its machine had left the network: its socket takes no more packets.
  void vanish() {
    const int more_than_any_has = 255;
    REQUIRE(::setsockopt(socket_.get(), IPPROTO_IP, IP_MINTTL, &more_than_any_has, sizeof(int)) ==
            0);
  }

  std::string read_through(std::string_view last) {
    std::string text;
    for (char byte = 0; !text.ends_with(last); text += byte) {
      REQUIRE_MESSAGE(::recv(socket_.get(), &byte, 1, 0) == 1, text);
    }
    return text;
  }

  /// Fails unless the server ends the connection in good order.
  std::string read_to_end() {
    std::string text;
    std::array<char, 65536> part{};
    while (const auto size = ::recv(socket_.get(), part.data(), part.size(), 0)) {
      REQUIRE(size > 0);
      text.append(part.data(), size);
    }
    return text;
  }

private:
  Descriptor socket_;
};

/// Echoes each request, but leaves those for /later to the test.
class Site {
public:
  explicit Site(http::Limits limits = {}) {
    const auto screen = [](const Request& request) {
      return request.path == "/private" ? std::optional(Response{401, "no"}) : std::nullopt;
    };
    server = std::make_unique<http::Server>(
        Address::loopback(0), limits, http::Handlers{std::bind_front(&Site::answer, this), screen});
    address = server->address();
  }
  Site(const Site&) = delete;
  Site& operator=(const Site&) = delete;
  ~Site() { server.reset(); }

  Reply next() {
    std::unique_lock lock(mutex_);
    REQUIRE(arrived_.wait_for(lock, patience, [&] { return !held_.empty(); }));
    Reply reply = held_.front();
    held_.pop_front();
    return reply;
  }

  std::string status_for(std::string_view request) const {
    return Client(address, request).read_to_end().substr(9, 3);
  }

  std::unique_ptr<http::Server> server;
  Address address;

private:
  void answer(const Request& request, const Reply& reply) {
    if (request.path == "/throw") fail(Fault::internal, "as the test asked");
    if (request.path != "/later") {
      reply.send({200, fmt::format("<{}|{}|{}|{}|{}>", request.method, request.path, request.query,
                                   request.header("x-note").value_or(""), request.body)});
      return;
    }
    const std::lock_guard lock(mutex_);
    held_.push_back(reply);
    arrived_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Reply> held_;
};

bool learns_of_departure(const Reply& reply) {
  std::promise<void> gone;
  const std::stop_callback callback(reply.client_gone(), [&] { gone.set_value(); });
  return gone.get_future().wait_for(patience) == std::future_status::ready;
}

}  // namespace

TEST_CASE("http: a connection carries requests in order, however their bytes are cut") {
  const Site site;
  Client client(site.address);
  const std::string post =
      "POST /a%2Fb?x=%20 HTTP/1.1\r\nX-Note: Hi\r\nContent-Length: 3\r\n\r\nabc";
  for (const char& byte : post) client.send({&byte, 1});
  const std::string first = client.read_through(">");
  CHECK(first.starts_with("HTTP/1.1 200 OK\r\n"));
  CHECK(holds(first, "Content-Length: 24\r\n"));
  CHECK(body_of(first) == "<POST|/a/b|x=%20|Hi|abc>");

  client.send(
      "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"
      "HEAD / HTTP/1.1\r\n\r\nGET /z HTTP/1.1\r\nConnection: close\r\n\r\n");
  CHECK(body_of(client.read_through(">")) == "<PUT|/|||abc>");
  CHECK(holds(client.read_through("\r\n\r\n"), "Content-Length: 11\r\n"));
  const std::string last = client.read_to_end();
  CHECK((last.starts_with("HTTP/1.1 200") && body_of(last) == "<GET|/z|||>"));
}

TEST_CASE("http: an answer may come later from another thread, and others are served meanwhile") {
  Site site;
  Client client(site.address, get("/later") + get("/next"));
  const Reply reply = site.next();
  CHECK(holds(Client(site.address, get("/other")).read_through(">"), "/other"));
  reply.send({.status = 201, .body = "late.", .headers = {{"X-Said", "a\r\nb: c"}}});
  reply.send({500, "twice."});
  const std::string answer = client.read_through("late.");
  CHECK((answer.starts_with("HTTP/1.1 201") && holds(answer, "X-Said: a  b: c\r\n")));
  CHECK(body_of(client.read_through(">")) == "<GET|/next|||>");
  CHECK_FALSE(reply.client_gone().stop_requested());
}

TEST_CASE("http: a stream's pieces arrive as they are written") {
  Site site;
  Client client(site.address, get("/later"));
  const Reply reply = site.next();
  reply.begin({.content_type = "text/event-stream"});
  CHECK(holds(client.read_through("\r\n\r\n"), "Transfer-Encoding: chunked"));
  CHECK((reply.write("") && reply.write("eleven long")));
  CHECK(client.read_through("long\r\n") == "b\r\neleven long\r\n");
  reply.end();
  CHECK_FALSE(reply.write("more"));
  CHECK(client.read_through("\r\n\r\n") == "0\r\n\r\n");

  client.send("GET /later HTTP/1.0\r\n\r\n");
  const Reply old = site.next();
  old.begin({200, "un"});
  old.write("framed");
  old.end();
  CHECK(body_of(client.read_to_end()) == "unframed");
}

TEST_CASE("http: a reply that is dropped is a 500, or a stream without its end") {
  Site site;
  Client client(site.address, get("/throw") + get("/later"));
  CHECK(client.read_through("answer\n").starts_with("HTTP/1.1 500"));
  site.next().begin({200, "half"});
  CHECK(body_of(client.read_to_end()) == "4\r\nhalf\r\n");
}

TEST_CASE("http: a handler learns that its client has gone while nothing is written") {
  Site site;
  auto client = std::make_unique<Client>(site.address, get("/later"));
  const Reply reply = site.next();
  SUBCASE("before the answer") {}
  SUBCASE("in a stream") {
    reply.begin({});
    client->read_through("\r\n\r\n");
  }
  SUBCASE("after sending far ahead") { client->send(std::string(100'000, 'x')); }
  CHECK_FALSE(reply.client_gone().stop_requested());
  client.reset();
  CHECK(learns_of_departure(reply));
  CHECK_FALSE(reply.write("anyone?"));
}

TEST_CASE("http: a client whose machine falls silent is dropped, and one that only waits is not") {
  Site site({.write_time = 1s});
  const Client waiting(site.address, get("/later"));
  const Reply awaited = site.next();
  Client vanishing(site.address, get("/later"));
  const Reply unwanted = site.next();
  vanishing.vanish();
  CHECK(learns_of_departure(unwanted));
  CHECK_FALSE(awaited.client_gone().stop_requested());
}

TEST_CASE("http: a client that does not read is dropped") {
  const std::string megabyte(1U << 20U, 'x');
  SUBCASE("by the bytes that wait") {
    Site site({.unsent_bytes = 1000, .write_time = 1h});
    const Client client(site.address, get("/later"));
    const Reply reply = site.next();
    reply.begin({});
    int written = 0;
    while (written < 200 && reply.write(megabyte)) ++written;
    CHECK(written < 200);
    CHECK(learns_of_departure(reply));
  }
  SUBCASE("by time") {
    Site site({.write_time = 50ms});
    const Client client(site.address, get("/later"));
    const Reply reply = site.next();
    reply.send({200, std::string(32 * megabyte.size(), 'x')});
    CHECK(learns_of_departure(reply));
  }
}

TEST_CASE("http: a request beyond a limit, or malformed, is told why") {
  const Site site({.header_bytes = 200, .body_bytes = 10});
  const std::string post = "POST / HTTP/1.1\r\nConnection: close\r\n";
  const std::string chunked = post + "Transfer-Encoding: chunked\r\n\r\n";
  CHECK(site.status_for(post + "Content-Length: 10\r\n\r\n0123456789") == "200");
  CHECK(site.status_for(post + "Content-Length: 11\r\n\r\n") == "413");
  CHECK(site.status_for(post + "Content-Length: 500000\r\n\r\n" + std::string(500'000, 'x')) ==
        "413");
  CHECK(site.status_for(chunked + "6\r\nabcdef\r\n6\r\nabcdef\r\n0\r\n\r\n") == "413");
  CHECK(site.status_for(chunked + "1;" + std::string(300, 'x')) == "431");
  CHECK(site.status_for(get("/" + std::string(300, 'x'))) == "431");
  std::string many = post;
  for (int field = 0; field < 30; ++field) many += "A: b\r\n";
  CHECK(site.status_for(many + "\r\n") == "431");
  CHECK(site.status_for(post + "Transfer-Encoding: gzip\r\n\r\n") == "501");
  CHECK(site.status_for(post + "Content-Length: -1\r\n\r\n") == "400");
  CHECK(site.status_for("nonsense\r\n\r\n") == "400");
  for (const char* target : {"/%", "/%4", "/%zz", "/%00", "x"}) {
    CHECK(site.status_for(get(target)) == "400");
  }
}

TEST_CASE("http: the header alone decides whether a body is asked for") {
  const Site site({.body_bytes = 10});
  const std::string expecting = " HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: ";
  CHECK(site.status_for("POST /private" + expecting + "2\r\n\r\n") == "401");
  CHECK(site.status_for("POST /" + expecting + "11\r\n\r\n") == "413");
  Client client(site.address, "POST /" + expecting + "2\r\n\r\n");
  CHECK(client.read_through("\r\n\r\n") == "HTTP/1.1 100 Continue\r\n\r\n");
  client.send("ok");
  CHECK(body_of(client.read_through(">")) == "<POST|/|||ok>");
}

TEST_CASE("http: a slow request and an idle connection are ended, but not a slow answer") {
  Site hasty({.request_time = 50ms, .idle_time = 1h, .write_time = 200ms});
  Client waiting(hasty.address, get("/later"));
  const Reply reply = hasty.next();
  CHECK(hasty.status_for("GET / HTTP/1.1\r\nA: ") == "408");
  CHECK(hasty.status_for("PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\na") == "408");

  const Site restless({.idle_time = 300ms});
  Client silent(restless.address);
  CHECK(Client(restless.address, get("/")).read_to_end().ends_with("<GET|/|||>"));
  CHECK(silent.read_to_end().empty());

  reply.send({200, "at last."});
  CHECK(waiting.read_through("at last.").starts_with("HTTP/1.1 200"));
}

TEST_CASE("http: a connection too many is refused while all the others await answers") {
  Site site({.connections = 1});
  auto first = std::make_unique<Client>(site.address, get("/later"));
  const Reply reply = site.next();
  CHECK(site.status_for(get("/")) == "503");
  first.reset();
  REQUIRE(learns_of_departure(reply));
  CHECK(site.status_for("GET / HTTP/1.0\r\n\r\n") == "200");
}

TEST_CASE("http: while 64 are being told that there is no room, another is just closed") {
  Site site({.connections = 1});
  const Client first(site.address, get("/later"));
  const Reply awaited = site.next();
  std::deque<Client> crowd;  // They do not hang up, so the server lingers over each.
  for (int i = 0; i < 64; ++i) crowd.emplace_back(site.address);
  CHECK(Client(site.address).read_to_end().empty());
  for (Client& each : crowd) CHECK(each.read_to_end().starts_with("HTTP/1.1 503"));
  CHECK_FALSE(awaited.client_gone().stop_requested());

  crowd.clear();
  for (const Time deadline = Clock::now() + patience; Client(site.address).read_to_end().empty();) {
    REQUIRE_MESSAGE(Clock::now() < deadline, "nobody is told any more");
  }
}

TEST_CASE("http: a newcomer displaces a waiting connection of the address that has most") {
  Site site({.connections = 4});
  Client modest(site.address, "", "127.0.0.2");
  const Client busy(site.address, get("/later"), "127.0.0.3");
  const Reply awaited = site.next();
  Client oldest(site.address, "", "127.0.0.3");
  SUBCASE("one that is idle") {}
  SUBCASE("one that is half sent") {
    oldest.send(announcing(1));
    oldest.read_through("Continue\r\n\r\n");
  }
  Client newest(site.address, "", "127.0.0.3");
  CHECK(site.status_for("GET / HTTP/1.0\r\n\r\n") == "200");
  CHECK(oldest.read_to_end().starts_with("HTTP/1.1 503"));
  CHECK_FALSE(awaited.client_gone().stop_requested());
  for (Client* spared : {&modest, &newest}) {
    spared->send(get("/"));
    CHECK(spared->read_through(">").starts_with("HTTP/1.1 200"));
  }
}

TEST_CASE("http: leaving a whole answer unread does not keep a connection from a newcomer") {
  Site site({.connections = 1});
  Client stalled(site.address, get("/later"));
  const Reply reply = site.next();
  reply.send({200, std::string(32U << 20U, 'x')});
  stalled.read_through("200");
  CHECK(site.status_for("GET / HTTP/1.0\r\n\r\n") == "200");
  CHECK(learns_of_departure(reply));
}

TEST_CASE("http: the bodies that are arriving have a bound together") {
  const Site site({.all_bodies_bytes = 5});
  const std::string post = "POST / HTTP/1.0\r\nContent-Length: 3\r\n\r\nabc";
  Client slow(site.address, announcing(3));
  slow.read_through("Continue\r\n\r\n");
  CHECK(site.status_for(post) == "429");
  slow.send("abc");
  slow.read_through("200");
  CHECK(site.status_for(post) == "200");
  CHECK(site.status_for("GET / HTTP/1.0\r\nContent-Length: 3\r\n\r\nabc") == "400");
}

// The tests above set smaller ones.
TEST_CASE("http: the limits that the API leaves as they are have the documented figures") {
  const http::Limits usual;
  CHECK(usual.header_bytes == 16 * 1024);
  CHECK(usual.unsent_bytes == 1024 * 1024);
  CHECK(usual.request_time == 30s);
  CHECK(usual.write_time == 30s);
}

TEST_CASE("http: a server holds its port until it is destroyed, and replies outlive it") {
  Site site;
  check_fails(Fault::busy, to_string(site.address), [&] { http::Server(site.address, {}, {}); });
  Client client(site.address, get("/later"));
  const Reply reply = site.next();
  site.server.reset();
  CHECK(reply.client_gone().stop_requested());
  reply.begin({});
  CHECK_FALSE(reply.write("too late"));
  CHECK(client.read_to_end().empty());
  CHECK(http::Server(site.address, {}, {}).address() == site.address);
}

}  // namespace floret::test
