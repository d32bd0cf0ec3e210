#include "runtime/http/framing.hpp"

#include <algorithm>
#include <charconv>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <fmt/chrono.h>

#include "runtime/base/text.hpp"

namespace floret::http {
namespace {

namespace beast = boost::beast::http;

std::optional<std::string> unescape(std::string_view path) {
  std::string plain;
  for (; !path.empty(); path.remove_prefix(1)) {
    auto byte = static_cast<unsigned char>(path.front());
    if (byte == '%') {
      if (path.size() < 3) return std::nullopt;
      const char* digits = &path[1];
      if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return std::nullopt;
      path.remove_prefix(2);
    }
    if (byte == 0) return std::nullopt;
    plain += static_cast<char>(byte);
  }
  return plain;
}

// A value may quote what a client sent, and a line break in it would start another field.
void add_field(std::string& head, std::string_view name, std::string_view value) {
  std::string line = fmt::format("{}: {}", name, value);
  std::ranges::replace_if(line, [](char c) { return c == '\r' || c == '\n' || c == 0; }, ' ');
  head += line + "\r\n";
}

bool has_body(int status) { return status != 204 && status != 304; }

std::string encode_head(const Response& response, const ReplySlot::Load& load,
                        const Manner& manner) {
  const std::string reason(beast::obsolete_reason(beast::int_to_status(response.status)));
  std::string head = fmt::format("HTTP/1.1 {} {}\r\nDate: {:%a, %d %b %Y %T} GMT\r\n",
                                 response.status, reason, fmt::gmtime(std::time(nullptr)));
  if (has_body(response.status)) {
    add_field(head, "Content-Type", response.content_type);
    if (!load.is_stream) add_field(head, "Content-Length", std::to_string(load.bytes.size()));
    if (load.is_stream && manner.knows_chunks) add_field(head, "Transfer-Encoding", "chunked");
  }
  for (const auto& [name, value] : response.headers) add_field(head, name, value);
  if (!manner.keep_alive) add_field(head, "Connection", "close");
  return head + "\r\n";
}

/// An empty one ends the stream.
std::string encode_chunk(std::string_view bytes) {
  return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
}

}  // namespace

struct RequestReader::Parser : beast::request_parser<beast::string_body> {};

RequestReader::RequestReader(const Limits& limits)
    : limits_(limits), parser_(std::make_unique<Parser>()) {
  // Beast cannot hold a longer field.
  parser_->header_limit(std::min<std::size_t>(limits.header_bytes, 65000));
  parser_->body_limit(limits.body_bytes);
}

RequestReader::~RequestReader() = default;

RequestReader::Event RequestReader::read(std::string& input) {
  while (!parser_->is_done()) {
    if (input.empty()) return Event::starved;
    const bool in_header = !parser_->is_header_done();
    boost::system::error_code error;
    const std::size_t used = parser_->put(boost::asio::buffer(input), error);
    input.erase(0, used);
    if (in_header) header_bytes_ += used;
    const bool starved = error == beast::error::need_more;
    // Beast's own limit starts afresh with each call, and leaves out a chunk's header.
    const std::size_t held = (in_header ? header_bytes_ : 0) + (starved ? input.size() : 0);
    if (error == beast::error::header_limit || held > limits_.header_bytes) {
      return turn_away(431, fmt::format("a header may have {} bytes", limits_.header_bytes));
    }
    if (error == beast::error::body_limit) {
      return turn_away(413, fmt::format("a body may have {} bytes", limits_.body_bytes));
    }
    if (starved) return Event::starved;
    if (error) return turn_away(400, "the request is not valid HTTP: " + error.message());
    if (in_header && parser_->is_header_done()) return take_header();
  }
  request.body = std::move(parser_->get().body());
  return Event::complete;
}

RequestReader::Event RequestReader::take_header() {
  const auto& header = parser_->get();
  request.method = std::string(header.method_string());
  for (const auto& field : header) {
    request.headers.emplace_back(lower_case(std::string(field.name_string())),
                                 std::string(field.value()));
  }
  const auto value_of = [&](std::string_view name) {
    return lower_case(request.header(name).value_or(""));
  };
  const bool is_current = header.version() >= 11;
  const bool has_more = !parser_->is_done();
  manner = {.keep_alive = is_current && parser_->keep_alive(),
            .knows_chunks = is_current,
            .wants_body = request.method != "HEAD",
            .awaits_continue = is_current && has_more && value_of("expect") == "100-continue"};

  if (request.header("transfer-encoding") && value_of("transfer-encoding") != "chunked") {
    return turn_away(501, "the only transfer encoding here is chunked");
  }
  if (has_more && (request.method == "GET" || request.method == "HEAD")) {
    return turn_away(400, "a GET or HEAD request has no body");
  }
  body_room = has_more ? parser_->content_length().value_or(limits_.body_bytes) : 0;
  const std::string target(header.target());
  const std::size_t mark = target.find('?');
  const auto path = unescape(std::string_view(target).substr(0, mark));
  if (!path || !target.starts_with('/')) return turn_away(400, "the target is not a valid path");
  request.path = *path;
  if (mark != std::string::npos) request.query = target.substr(mark + 1);
  return Event::header;
}

RequestReader::Event RequestReader::turn_away(int status, std::string cause) {
  refusal_status = status;
  refusal = std::move(cause);
  return Event::refused;
}

std::string encode(const ReplySlot::Load& load, Manner& manner) {
  std::string bytes;
  if (load.head) {
    bytes = encode_head(*load.head, load, manner);
    manner.wants_body = manner.wants_body && has_body(load.head->status);
  }
  if (!manner.wants_body) return bytes;
  if (!load.is_stream || !manner.knows_chunks) return bytes + load.bytes;
  if (!load.bytes.empty()) bytes += encode_chunk(load.bytes);
  return load.state == ReplySlot::State::complete ? bytes + encode_chunk("") : bytes;
}

}  // namespace floret::http
