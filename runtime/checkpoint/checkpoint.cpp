#include "runtime/checkpoint/checkpoint.hpp"

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"
#include "runtime/checkpoint/digest.hpp"
#include "runtime/checkpoint/weight_files.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr const char* config_file = "config.json";
constexpr const char* generation_file = "generation_config.json";

// Python writes these words bare, which JSON does not allow. As strings they harm only a reader
// that needs their key, and it names the key.
std::string quote_non_finite(std::string_view text) {
  static constexpr std::array<std::string_view, 3> words{"-Infinity", "Infinity", "NaN"};
  std::string result;
  bool quoted = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(words, [&](auto w) { return text.starts_with(w); });
    if (!quoted && word != words.end()) {
      result += fmt::format("\"{}\"", *word);
      text.remove_prefix(word->size());
      continue;
    }
    const std::string_view next = text.substr(0, text.front() == '\\' ? 2 : 1);
    if (next == "\"") quoted = !quoted;
    result += next;
    text.remove_prefix(next.size());
  }
  return result;
}

json parse_config(std::string_view text, const std::string& source) {
  json config = parse_json(quote_non_finite(text), source);
  if (!config.is_object()) refuse("{} is not a JSON object", source);
  return config;
}

json read_config(Repository& repository) {
  const auto text = repository.read(config_file);
  if (text) return parse_config(*text, repository.describe(config_file));
  refuse_other_formats(repository);
  refuse("{} is missing; a model needs it beside its safetensors weights",
         repository.describe(config_file));
}

void add_end_tokens(std::vector<TokenId>& tokens, const json& config, const std::string& source) {
  const json value = config.value("eos_token_id", json());
  for (const json& id : value.is_array() ? value : json::array({value})) {
    if (id.is_null()) continue;
    if (!id.is_number_integer() || id.get<double>() > std::numeric_limits<TokenId>::max()) {
      refuse("eos_token_id in {} must be a token id or a list of them, not {}", source,
             value.dump());
    }
    if (id < 0) continue;  // Some files say -1 for none.
    if (std::ranges::count(tokens, id.get<TokenId>()) == 0) tokens.push_back(id.get<TokenId>());
  }
}

}  // namespace

struct Checkpoint::State {
  explicit State(std::shared_ptr<Repository> source)
      : repository(std::move(source)),
        config(read_config(*repository)),
        tensors(read_weight_headers(*repository)),
        generation_config(repository->read(generation_file)) {}

  const StoredTensor& stored(const std::string& name) const {
    const auto found = tensors.find(name);
    if (found == tensors.end()) refuse("{} has no tensor '{}'", repository->name(), name);
    return found->second;
  }

  Entry entry(const std::string& name) const {
    const StoredTensor& tensor = stored(name);
    if (const auto dtype = tensor.dtype()) return {*dtype, tensor.shape};
    refuse("tensor '{}' in {} is {}; Floret reads F32, F16 and BF16, so use an unquantized model",
           name, repository->describe(tensor.place.file), tensor.type);
  }

  std::vector<FileRange> places(std::span<const std::string> names) const {
    std::vector<FileRange> parts;
    for (const std::string& name : names) {
      entry(name);  // Refuses a quantized model before its download, not after.
      parts.push_back(stored(name).place);
    }
    return parts;
  }

  std::shared_ptr<Repository> repository;
  json config;
  StoredTensors tensors;
  /// Read on opening, so that whatever was opened once also works offline.
  std::optional<std::string> generation_config;

  std::mutex digest_mutex;
  std::string digest;
};

Checkpoint::Checkpoint(std::shared_ptr<Repository> repository)
    : state_(std::make_unique<State>(std::move(repository))) {}

Checkpoint::~Checkpoint() = default;

Repository& Checkpoint::repository() const { return *state_->repository; }

const json& Checkpoint::config() const { return state_->config; }

std::string Checkpoint::digest() const {
  const std::scoped_lock lock(state_->digest_mutex);
  if (state_->digest.empty()) {
    state_->digest = repository().remember(
        digest_recipe, [this] { return compute_digest(config(), state_->tensors, repository()); });
  }
  return state_->digest;
}

std::vector<TokenId> Checkpoint::end_tokens() const {
  std::vector<TokenId> tokens;
  add_end_tokens(tokens, config(), repository().describe(config_file));
  if (const auto& text = state_->generation_config) {
    const std::string source = repository().describe(generation_file);
    add_end_tokens(tokens, parse_config(*text, source), source);
  }
  return tokens;
}

std::optional<Checkpoint::Entry> Checkpoint::find(const std::string& name) const {
  if (!state_->tensors.contains(name)) return std::nullopt;
  return state_->entry(name);
}

std::string Checkpoint::edition(const std::string& name) const {
  if (std::string commit = repository().revision(); !commit.empty()) return commit;
  const auto file = repository().local_path(state_->stored(name).place.file);
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) {
    refuse("cannot read {}: {}", file.string(), system_error_text());
  }
  // Unlike the time of modification, that of the last change cannot be set back.
  return fmt::format("{}:{}:{}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

DiskHold Checkpoint::prefetch(std::span<const std::string> names) const {
  return repository().fetch(state_->places(names));
}

DiskHold Checkpoint::hold(std::span<const std::string> names) const {
  return repository().hold(state_->places(names));
}

CacheShare Checkpoint::share_of_cache(std::span<const std::string> names) const {
  return repository().share_of_cache(state_->places(names));
}

Tensor Checkpoint::map(const std::string& name) const {
  const DiskHold held = prefetch({&name, 1});
  auto [dtype, shape] = state_->entry(name);
  const auto& [file, range] = state_->stored(name).place;
  const std::shared_ptr<std::byte> bytes = map_range(repository().local_path(file), range);
  return {dtype, std::move(shape), {hold_all({held, bytes}), bytes.get()}};
}

}  // namespace floret
