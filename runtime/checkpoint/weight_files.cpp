#include "runtime/checkpoint/weight_files.hpp"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/parallel.hpp"
#include "runtime/checkpoint/truncated.hpp"

namespace floret {
namespace {

using nlohmann::json;

constexpr const char* single_file = "model.safetensors";
constexpr const char* index_file = "model.safetensors.index.json";
constexpr std::size_t headers_at_once = 8;

struct Shard {
  std::string file;
  std::vector<std::string> tensor_names;
};

std::vector<Shard> parse_index(std::string_view text, const std::string& source) {
  const json index = parse_json(text, source);
  const json weight_map = index.is_object() ? index.value("weight_map", json()) : json();
  if (!weight_map.is_object() || weight_map.empty()) refuse("{} has no weight_map", source);
  std::map<std::string, std::vector<std::string>> names_by_file;
  for (const auto& [name, file] : weight_map.get_ref<const json::object_t&>()) {
    if (!file.is_string() || !stays_inside(file.get<std::string>())) {
      refuse("{} puts tensor '{}' in {}, which is not a file within the model's folder", source,
             name, file.dump());
    }
    names_by_file[file.get<std::string>()].push_back(name);
  }
  std::vector<Shard> shards;
  shards.reserve(names_by_file.size());
  for (auto& [file, names] : names_by_file) shards.push_back({file, std::move(names)});
  return shards;
}

StoredTensors read_shard(Repository& repository, const Shard& shard) {
  const auto size = repository.size(shard.file);
  if (!size) {
    refuse("{} is missing, though {} names it: the download is incomplete or the index is stale",
           repository.describe(shard.file), index_file);
  }
  StoredTensors stored = read_downloaded_header(repository, shard.file, *size);
  StoredTensors named;
  for (const std::string& name : shard.tensor_names) {
    if (!named.insert(stored.extract(name)).inserted) {
      refuse("{} is stale: it puts tensor '{}' in {}, which does not hold it",
             repository.describe(index_file), name, shard.file);
    }
  }
  return named;
}

bool is_pickle(std::string_view file) {
  return (file.starts_with("pytorch_model") && file.find(".bin") != std::string_view::npos) ||
         file.ends_with(".pt") || file.ends_with(".pth") || file.ends_with(".ckpt");
}

}  // namespace

StoredTensors read_weight_headers(Repository& repository) {
  if (const auto size = repository.size(single_file)) {
    return read_downloaded_header(repository, single_file, *size);
  }
  const auto index = repository.read(index_file);
  if (!index) {
    refuse_other_formats(repository);
    refuse("{} is missing, and so is {}", repository.describe(single_file), index_file);
  }
  const std::vector<Shard> shards = parse_index(*index, repository.describe(index_file));
  std::vector<StoredTensors> headers(shards.size());
  run_in_parallel(shards.size(), headers_at_once, {}, [&](std::size_t i, std::stop_token) {
    headers[i] = read_shard(repository, shards[i]);
  });
  StoredTensors tensors;
  for (StoredTensors& header : headers) tensors.merge(header);
  return tensors;
}

void refuse_other_formats(Repository& repository) {
  std::vector<std::string> files = repository.list();
  if (files.empty()) {  // Some mirrors of the Hub list nothing.
    for (const char* usual : {single_file, "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
      if (repository.size(usual)) files.emplace_back(usual);
    }
  }
  const auto ending_with = [](std::string_view suffix) {
    return [suffix](std::string_view file) { return file.ends_with(suffix); };
  };
  if (std::ranges::any_of(files, ending_with(".safetensors"))) return;
  if (const auto gguf = std::ranges::find_if(files, ending_with(".gguf")); gguf != files.end()) {
    refuse("{} is a GGUF file, which Floret does not read; use the model's safetensors release",
           repository.describe(*gguf));
  }
  if (const auto pickle = std::ranges::find_if(files, is_pickle); pickle != files.end()) {
    refuse(
        "{} belongs to a pickle checkpoint, which Floret does not load because a pickle can run "
        "code; convert the model to safetensors with transformers' save_pretrained",
        repository.describe(*pickle));
  }
}

}  // namespace floret
