// Runs the experts' LibTorch modules, as the lines on stdin say.
#include "client/experts/remote_modules.hpp"
#include "kernels/torch/bridge.hpp"
#include "tests/support/probe_dialogue.hpp"

namespace floret {
namespace {

using nlohmann::json;

TorchTensors load(const json& entries) {
  TorchTensors tensors;
  for (const Tensor& tensor : load_tensors(entries)) tensors.push_back(to_torch(tensor));
  return tensors;
}

json save(const TorchTensors& tensors) {
  Tensors plain;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined()) plain.push_back(from_torch(tensor));
  }
  return save_tensors(plain);
}

json save_gradients(TorchTensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.grad();
  return save(tensors);
}

std::optional<Duration> duration(const json& job, const char* key) {
  if (!job.contains(key)) return std::nullopt;
  return parse_duration(job.at(key).get<std::string>());
}

struct Probe {
  std::shared_ptr<ExpertDirectory> directory;
  std::shared_ptr<RemoteMixture> mixture;
  TorchTensors inputs;
  Mixed mixed;

  json answer(const json& job) {
    const std::string verb = job.at("do");
    if (verb == "make") return make(job);
    if (verb == "forward") return forward(job);
    if (verb != "backward") refuse("cannot {}", verb);
    return backward(job);
  }

  json make(const json& job) {
    const MixtureOptions options{job.at("name"),
                                 job.at("grid"),
                                 job.value("k_best", 1),
                                 job.value("k_min", 1),
                                 job.value("backward_k_min", 1),
                                 duration(job, "forward_timeout"),
                                 duration(job, "backward_timeout"),
                                 duration(job, "timeout_after_k_min")};
    const TorchTensors gate = load(job.at("gate"));
    if (job.value("switch", false)) {
      const SwitchOptions noise{.jitter_eps = job.value("jitter_eps", 0.0),
                                .grid_dropout = job.value("grid_dropout", 0.0)};
      mixture = std::make_shared<RemoteSwitch>(directory, gate[0].size(1), options, noise);
    } else {
      mixture = std::make_shared<RemoteMixture>(directory, gate[0].size(1), options);
    }
    for (std::size_t i = 0; i < gate.size(); ++i) mixture->parameters().at(i).set_data(gate[i]);
    at::manual_seed(0);
    return {};
  }

  /// Through the one expert that `uid` names, or else the mixture.
  json forward(const json& job) {
    inputs = load(job.at("inputs"));
    for (const at::Tensor& input : inputs)
      input.set_requires_grad(input.is_floating_point() && job.value("requires_grad", true));
    if (job.contains("uid")) {
      const auto uid = ExpertUid::parse(job.at("uid").get<std::string>());
      mixed = {RemoteExpertModule({directory, uid}).call(inputs)};
    } else {
      mixture->train(job.value("training", true));
      mixed = mixture->call(inputs);
    }
    return {{"outputs", save(mixed.outputs)},
            {"experts", save({mixed.experts})},
            {"balancing_loss", save({mixed.balancing_loss})},
            {"inputs", save(inputs)}};
  }

  json backward(const json& job) {
    const TorchTensors gradients = load(job.at("gradients"));
    at::Tensor loss = job.contains("balance")
                          ? mixed.balancing_loss * job.at("balance").get<double>()
                          : at::zeros({});
    for (std::size_t i = 0; i < gradients.size(); ++i)
      loss = loss + (mixed.outputs.at(i) * gradients[i]).sum();
    if (mixture) mixture->zero_grad();
    loss.backward();
    return {{"inputs", save_gradients(inputs)},
            {"gate", save_gradients(mixture ? mixture->parameters() : TorchTensors())}};
  }
};

}  // namespace
}  // namespace floret

int main(int argc, char** argv) {
  at::set_num_threads(1);
  return floret::hold_dialogue<floret::Probe>({argv, argv + argc});
}
