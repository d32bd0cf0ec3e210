#include "runtime/hub/remote_model.hpp"

#include <utility>

#include <nlohmann/json.hpp>

#include "runtime/base/json.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/numbers.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr std::size_t longest_name_shown = 200;
// The cache makes a sparse file of the size that is claimed, and tables in proportion to it.
constexpr std::uint64_t max_file_bytes = 1ULL << 40U;

std::string file_url(const HubClient& hub, const HubId& id, const std::string& file) {
  std::string url =
      fmt::format("{}/{}/resolve/{}", hub.settings().endpoint, id.name, url_encode(id.revision));
  for (const std::string_view part : split(file, "/")) url += "/" + url_encode(part);
  return url;
}

// An empty object if there is none: mirrors often lack the API.
json model_info(HubClient& hub, const HubId& id, Patience patience, std::stop_token stop) {
  HttpRequest request{fmt::format("{}/api/models/{}/revision/{}", hub.settings().endpoint, id.name,
                                  url_encode(id.revision))};
  std::string body;
  if (!hub.ask(request, id.name, patience, stop, &body).ok()) return json::object();
  try {
    if (json info = parse_json(body, request.url); info.is_object()) return info;
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return json::object();
}

std::string text_at(const json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

// Whether a refusal may be about this one file, rather than the model or the token.
bool lacks_file(const HttpResponse& response) {
  const std::string code = response.header("x-error-code");
  return (response.status == 403 || response.status == 404) &&
         (code.empty() || code == "EntryNotFound");
}

std::optional<std::uint64_t> length_of(const HttpResponse& response) {
  return leading_number<std::uint64_t>(response.header("content-length"));
}

/// The offset in the file at which a response's body starts, once it is seen to be of that file.
std::uint64_t body_offset(const HttpResponse& response, std::uint64_t file_size,
                          std::uint64_t asked_offset, const std::string& subject) {
  const std::string range = response.header("content-range");
  const bool partial = response.status == 206;
  const bool as_expected = partial ? range.starts_with(fmt::format("bytes {}-", asked_offset)) &&
                                         range.ends_with(fmt::format("/{}", file_size))
                                   : length_of(response).value_or(file_size) == file_size;
  if (!as_expected) throw WrongBytes(subject);
  return partial ? asked_offset : 0;
}

}  // namespace

std::string resolve_revision(HubClient& hub, const HubId& id, Patience patience,
                             std::stop_token stop) {
  const std::string subject = id.revision == "main" ? id.name : id.name + "@" + id.revision;
  const auto head = [&](const char* file) {
    HttpRequest request{file_url(hub, id, file)};
    HttpResponse response = hub.ask(request, subject, patience, stop);
    if (!response.ok() && !lacks_file(response)) hub.refuse_as(response, subject);
    return response;
  };
  // The Hub names the commit even where the file is missing. A mirror may take more asking.
  const HttpResponse config = head("config.json");
  std::string commit = config.header("x-repo-commit");
  if (!is_commit(commit)) commit = text_at(model_info(hub, id, patience, stop), "sha");
  if (!is_commit(commit)) commit = head("tokenizer.json").header("x-repo-commit");
  if (is_commit(commit)) return commit;
  if (!config.ok()) hub.refuse_as(config, subject);
  fail(Fault::gone, "{} does not say which commit {} is; check HF_ENDPOINT, or name the commit",
       hub.settings().endpoint, subject);
}

RemoteModel::RemoteModel(HubClient& hub, HubId id, std::string commit)
    : hub_(hub), id_(std::move(id)), commit_(std::move(commit)) {}

HttpResponse RemoteModel::locate(const std::string& file, Patience patience, std::stop_token stop) {
  const std::string subject = id_.name + "/" + file;
  HttpRequest request{file_url(hub_, {id_.name, commit_}, file)};
  HttpResponse response = hub_.ask(request, subject, patience, stop);
  if (lacks_file(response) && response.header("x-error-code").empty()) {
    // Some mirrors know only branches. One will do while it stands at our commit.
    const bool pinned = is_commit(id_.revision);
    request = {file_url(hub_, {id_.name, pinned ? "main" : id_.revision}, file)};
    HttpResponse by_branch = hub_.ask(request, subject, patience, stop);
    const std::string commit = by_branch.header("x-repo-commit");
    if (by_branch.ok() && (commit == commit_ || (commit.empty() && !pinned))) {
      response = std::move(by_branch);
    }
  }
  if (lacks_file(response)) return response;
  if (!response.ok()) hub_.refuse_as(response, subject);
  const std::scoped_lock lock(mutex_);
  locations_[file] = request.url;
  return response;
}

RemoteModel::Lookup RemoteModel::look_up(const std::string& file, Patience patience,
                                         std::stop_token stop) {
  const HttpResponse response = locate(file, patience, stop);
  if (!response.ok()) return {std::nullopt, response.status == 403};
  const auto size = length_of(response);
  if (!size) {
    fail(Fault::gone, "the Hub does not give the size of {}/{}; check HF_ENDPOINT", id_.name, file);
  }
  if (*size > max_file_bytes) {
    fail(Fault::gone,
         "the Hub says that {}/{} has {} bytes, and the limit is {}; check HF_ENDPOINT", id_.name,
         file, *size, max_file_bytes);
  }
  return {size};
}

std::string RemoteModel::location_of(const std::string& file, std::stop_token stop) {
  std::unique_lock lock(mutex_);
  if (!locations_.contains(file)) {
    lock.unlock();
    const HttpResponse response = locate(file, Patience::full, stop);
    if (!response.ok()) hub_.refuse_as(response, id_.name + "/" + file);
    lock.lock();
  }
  return locations_.at(file);
}

void RemoteModel::stream(const FileRange& part, std::uint64_t file_size, const Sink& sink,
                         std::stop_token stop) {
  const std::string subject = id_.name + "/" + part.file;
  Backoff backoff(subject, hub_.settings().endpoint, Patience::full);
  bool relocated = false;
  for (ByteRange rest = part.range; rest.size() > 0;) {
    const std::uint64_t asked = rest.begin;
    std::optional<std::uint64_t> offset;
    const auto on_body = [&](const HttpResponse& response, std::string_view bytes) {
      if (!offset) offset = body_offset(response, file_size, asked, subject);
      if (response.status != 206 && part.range.size() != file_size) throw RangesIgnored();
      const std::uint64_t repeated = std::min<std::uint64_t>(rest.begin - *offset, bytes.size());
      if (bytes.size() - repeated > rest.size()) throw WrongBytes(subject);
      sink(bytes.substr(repeated));
      *offset += bytes.size();
      rest.begin += bytes.size() - repeated;
    };
    HttpRequest request{location_of(part.file, stop), on_body, rest};
    HttpResponse response = hub_.send(request, stop);
    if (rest.size() == 0) return;
    if (rest.begin > asked) {
      backoff.reset();
      relocated = false;
    }
    if (response.ok() && response.failure.empty()) {
      if (response.status != 206) throw WrongBytes(subject);  // Whole, and of another size.
      response.failure = "the answer ended early";
    }
    if (is_transient(response)) {
      backoff.wait_after(response, stop);
    } else if (!std::exchange(relocated, true)) {
      locate(part.file, Patience::full, stop);  // A signed address expires.
    } else {
      hub_.refuse_as(response, subject);
    }
  }
}

std::vector<std::string> RemoteModel::list(std::stop_token stop) {
  std::vector<std::string> files;
  const json info = model_info(hub_, {id_.name, commit_}, Patience::brief, stop);
  for (const json& sibling : info.value("siblings", json::array())) {
    files.push_back(printable(text_at(sibling, "rfilename"), longest_name_shown));
  }
  return files;
}

}  // namespace floret
