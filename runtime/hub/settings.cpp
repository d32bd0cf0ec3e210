#include "runtime/hub/settings.hpp"

#include <algorithm>
#include <cctype>

#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/text_file.hpp"
#include "runtime/checkpoint/repository.hpp"

namespace floret {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_token_file = 4096;

bool is_name_part(std::string_view part) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  // The Hub forbids "--", which stands for the slash in the names of cache folders.
  return !part.empty() && part.size() <= 96 && part.front() != '.' &&
         part.find("--") == std::string_view::npos && std::ranges::all_of(part, allowed);
}

std::optional<fs::path> path_setting(const char* name) {
  auto path = environment(name);
  if (path && path->starts_with("~/")) path->replace(0, 1, environment("HOME").value_or("~"));
  return path;
}

// Empty where there is no home at all, as under some service managers.
fs::path hub_home() {
  if (auto home = path_setting("HF_HOME")) return *home;
  if (!environment("HOME") && !environment("XDG_CACHE_HOME")) return {};
  return user_cache_folder() / "huggingface";
}

std::string checked_token(std::string_view token, const std::string& source) {
  if (!std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c) != 0; })) {
    refuse("the Hub token in {} must be a single word", source);
  }
  return std::string(token);
}

std::string find_token(const fs::path& home) {
  if (const auto token = environment("HF_TOKEN")) return checked_token(trim(*token), "HF_TOKEN");
  const fs::path file =
      path_setting("HF_TOKEN_PATH").value_or(home.empty() ? home : home / "token");
  std::error_code counts_as_absent;
  if (!fs::is_regular_file(file, counts_as_absent)) return "";
  return checked_token(sole_line(read_text_file(file, max_token_file), file.string()), file);
}

std::string find_endpoint() {
  std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    refuse("HF_ENDPOINT must start with https:// or http://, but is '{}'", endpoint);
  }
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return endpoint;
}

bool is_switched_on(const char* name) {
  const std::string value = lower_case(environment(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

}  // namespace

std::optional<HubId> HubId::parse(std::string_view text) {
  const std::size_t at = text.find('@');
  const std::string_view name = text.substr(0, at);
  const std::string_view revision = at == std::string_view::npos ? "main" : text.substr(at + 1);
  const std::size_t slash = name.find('/');
  const bool valid = is_name_part(name.substr(0, slash)) &&
                     (slash == std::string_view::npos || is_name_part(name.substr(slash + 1))) &&
                     stays_inside(revision);
  if (!valid) return std::nullopt;
  return HubId{std::string(name), std::string(revision)};
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

HubSettings HubSettings::from_environment() {
  const fs::path home = hub_home();
  return {.endpoint = find_endpoint(),
          .token = find_token(home),
          .hub_cache = path_setting("HF_HUB_CACHE").value_or(home.empty() ? home : home / "hub"),
          .offline = is_switched_on("HF_HUB_OFFLINE")};
}

}  // namespace floret
