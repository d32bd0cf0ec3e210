// Runs one job, given as JSON, through the client library. Tensors are files of raw float32.
#include <algorithm>
#include <iostream>

#include <nlohmann/json.hpp>

#include "client/language_model.hpp"
#include "client/sampler.hpp"
#include "runtime/base/files.hpp"
#include "runtime/config/node_config.hpp"

namespace floret {
namespace {

using nlohmann::json;

Tensor load(const json& job, const char* key) {
  const std::string bytes = read_file(job.at(key).get<std::string>());
  Tensor tensor(DType::f32, job.at("shape").get<Shape>());
  if (bytes.size() != tensor.bytes().size()) refuse("{} has the wrong size", key);
  std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
  return tensor;
}

void save(const json& job, const char* key, const Tensor& tensor) {
  write_file(job.at(key).get<std::string>(),
             {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()});
}

LanguageModel open_model(const json& job) {
  const auto connect = [&] {
    return std::make_shared<Swarm>(Membership::resolve(job.at("join"), std::nullopt), Identity(),
                                   ClientOptions{parse_duration(job.value("timeout", "30s"))});
  };
  const ComputeOptions compute{.kernels = parse_kernels(job.value("kernels", "tuned")),
                               .threads = job.value("threads", 2)};
  return {job.at("model"), connect, {compute}};
}

/// Every position's logits, with the ids fed in the groups given.
void logits(const json& job) {
  LanguageModel model = open_model(job);
  if (job.contains("adapter")) model.use_adapter(job["adapter"].get<std::string>());
  InferenceSession session = model.open_session({.chunk_tokens = job.value("chunk_tokens", 256)});
  std::vector<Tensor> parts;
  for (const json& ids : job.at("feeds")) {
    parts.push_back(model.logits(model.feed(session, ids.get<std::vector<TokenId>>())));
  }
  save(job, "logits", Tensor::concatenate(parts));
  std::cout << session.route().size() << '\n';
}

void blocks(const json& job) {
  const RemoteBlocks remote = open_model(job).blocks();
  save(job, "output", remote.forward(load(job, "input")));
  save(job, "input_gradient", remote.backward(load(job, "input"), load(job, "output_gradient")));
}

/// The sampler's distribution for some logits, and how often each token is drawn from it.
void sample(const json& job) {
  const Tensor scores = load(job, "logits");
  Sampler sampler({job.at("temperature"), job.at("top_k"), job.at("top_p"), 1});
  std::vector<double> probabilities(scores.floats().size());
  for (const auto& [id, probability] : sampler.distribution(scores.floats())) {
    probabilities[id] = probability;
  }
  std::vector<int> counts(probabilities.size());
  for (int draw = 0; draw < job.at("draws"); ++draw) ++counts[sampler.draw(scores.floats())];
  std::cout << json{probabilities, counts} << '\n';
}

}  // namespace
}  // namespace floret

int main(int argc, char** argv) {
  try {
    if (argc != 3) floret::refuse("usage: probe_remote logits|blocks|sample JSON");
    const std::string_view mode = argv[1];
    const auto job = nlohmann::json::parse(argv[2]);
    if (mode == "logits") floret::logits(job);
    if (mode == "blocks") floret::blocks(job);
    if (mode == "sample") floret::sample(job);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
