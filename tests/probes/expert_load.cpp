// Many clients call experts at once. Takes a job as JSON, and prints the seconds that it took.
#include <future>
#include <iostream>
#include <random>

#include <nlohmann/json.hpp>

#include "runtime/remote/remote_expert.hpp"

namespace floret {
namespace {

using nlohmann::json;

Tensor noise(const json& job, float size) {
  Tensor tensor(DType::f32, job.at("shape").get<Shape>());
  std::mt19937 random(std::random_device{}());
  std::normal_distribution<float> normal(0, size);
  for (float& value : tensor.floats()) value = normal(random);
  return tensor;
}

/// A client with an identity and connections of its own, and the experts that it calls in turn.
std::vector<RemoteExpert> connect(const Membership& membership, const json& uids) {
  const auto directory =
      std::make_shared<ExpertDirectory>(std::make_shared<Swarm>(membership, Identity()));
  std::vector<RemoteExpert> experts;
  for (const json& uid : uids)
    experts.emplace_back(directory, ExpertUid::parse(uid.get<std::string>()));
  return experts;
}

double run(const json& job) {
  const auto membership = Membership::resolve(job.at("join"), std::nullopt);
  std::vector<std::vector<RemoteExpert>> clients;
  for (const json& uids : job.at("clients")) clients.push_back(connect(membership, uids));
  const Tensor input = noise(job, 1);
  const Tensor gradient = noise(job, job.at("gradient_size"));
  const bool trains = job.at("backward");

  const Time start = Clock::now();
  std::vector<std::future<void>> running;
  running.reserve(clients.size());
  for (const auto& experts : clients) {
    running.push_back(std::async(std::launch::async, [&] {
      for (const RemoteExpert& expert : experts) {
        const RemoteExpert::Pass pass = expert.forward({input});
        if (trains) expert.backward(pass, {gradient});
      }
    }));
  }
  for (auto& client : running) client.get();
  return to_seconds(Clock::now() - start);
}

}  // namespace
}  // namespace floret

int main(int argc, char** argv) try {
  if (argc != 2) floret::refuse("usage: probe_expert_load JSON");
  std::cout << floret::run(nlohmann::json::parse(argv[1])) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
