// Finds and calls experts through the client library, as the lines on stdin say.
#include "runtime/remote/remote_expert.hpp"
#include "tests/support/probe_dialogue.hpp"

namespace floret {
namespace {

using nlohmann::json;

json describe(std::span<const TensorHeader> headers) {
  json all = json::array();
  for (const auto& [dtype, shape, encoding] : headers)
    all.push_back({{"dtype", name_of(dtype)}, {"shape", shape}, {"encoding", name_of(encoding)}});
  return all;
}

struct Probe {
  std::shared_ptr<ExpertDirectory> directory;
  std::map<ExpertUid, RemoteExpert> experts;
  std::map<ExpertUid, RemoteExpert::Pass> last_passes;

  json answer(const json& job) {
    const std::string verb = job.at("do");
    if (verb == "find") return find(job);
    if (verb == "search") return search(job);
    if (verb == "nodes_asked") return directory->nodes_asked();
    const auto uid = ExpertUid::parse(job.at("uid").get<std::string>());
    const RemoteExpert& expert = experts.try_emplace(uid, directory, uid).first->second;
    if (verb == "schema") {
      const auto& [type, inputs, outputs] = expert.schema();
      return {{"type", type}, {"inputs", describe(inputs)}, {"outputs", describe(outputs)}};
    }
    if (verb == "forward") {
      last_passes[uid] = expert.forward(load_tensors(job.at("inputs")));
      return save_tensors(last_passes[uid].outputs);
    }
    if (verb != "backward") refuse("cannot {}", verb);
    return save_tensors(expert.backward(last_passes.at(uid), load_tensors(job.at("gradients"))));
  }

  json find(const json& job) const {
    std::vector<ExpertUid> uids;
    uids.reserve(job.at("uids").size());
    for (const json& uid : job.at("uids")) uids.push_back(ExpertUid::parse(uid.get<std::string>()));
    json addresses = json::array();
    for (const auto& host : directory->find(uids))
      addresses.push_back(host ? json(to_string(host->node.address)) : json());
    return addresses;
  }

  json search(const json& job) const {
    const std::string name = job.at("name");
    json samples = json::array();
    for (const auto& beam :
         directory->search(name, load_tensors(job.at("scores")), job.at("k_best"))) {
      json& uids = samples.emplace_back(json::array());
      for (const Candidate& each : beam)
        uids.push_back(to_string(ExpertUid{name, each.coordinates}));
    }
    return samples;
  }
};

}  // namespace
}  // namespace floret

int main(int argc, char** argv) {
  return floret::hold_dialogue<floret::Probe>({argv, argv + argc});
}
