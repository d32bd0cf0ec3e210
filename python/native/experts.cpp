// Remote experts, and mixtures of them.
#include "python/native/bridge.hpp"
#include "runtime/base/guarded.hpp"
#include "runtime/remote/expert_mixture.hpp"
#include "runtime/remote/remote_expert.hpp"

namespace floret::python {
namespace {

using Directory = std::shared_ptr<ExpertDirectory>;

void bind_expert(nb::module_& module) {
  nb::class_<RemoteExpert::Pass>(module, "ExpertPass")
      .def("outputs", [](const RemoteExpert::Pass& pass) { return pass.outputs; });
  nb::class_<RemoteExpert>(module, "Expert")
      .def("forward",
           [](const RemoteExpert& expert, const Tensors& inputs) {
             return interruptibly([&](auto stop) { return expert.forward(inputs, stop); });
           })
      .def("backward", [](const RemoteExpert& expert, const RemoteExpert::Pass& pass,
                          const Tensors& gradients) {
        return interruptibly([&](auto stop) { return expert.backward(pass, gradients, stop); });
      });
}

/// Python's threads may share one.
using SharedMixture = Guarded<ExpertMixture>;

void bind_mixture(nb::module_& module) {
  using Limit = std::optional<Duration>;
  nb::class_<ExpertMixture::Pass>(module, "MixturePass")
      .def("experts", [](const ExpertMixture::Pass& pass) { return pass.experts; })
      .def("outputs", [](const ExpertMixture::Pass& pass) { return pass.outputs; });
  nb::class_<SharedMixture>(module, "Mixture")
      .def("__init__",
           [](SharedMixture* self, const Directory& directory, const std::string& name,
              const std::vector<int>& grid, int k_best, int k_min, int backward_k_min,
              Limit forward, Limit backward, Limit after_k_min) {
             const MixtureOptions options{name,           grid,    k_best,   k_min,
                                          backward_k_min, forward, backward, after_k_min};
             new (self) SharedMixture(ExpertMixture(directory, options));
           })
      .def(
          "forward",
          [](SharedMixture& mixture, const Tensors& scores, const Tensors& inputs) {
            return interruptibly([&](auto stop) { return mixture->forward(scores, inputs, stop); });
          })
      .def("backward", [](SharedMixture& mixture, const ExpertMixture::Pass& pass,
                          const Tensors& gradients) {
        return interruptibly([&](auto stop) { return mixture->backward(pass, gradients, stop); });
      });
}

}  // namespace

void bind_experts(nb::module_& module) {
  bind_expert(module);
  bind_mixture(module);
  nb::class_<ExpertDirectory>(module, "Directory")
      .def_static(
          "open",
          [](const std::shared_ptr<Swarm>& swarm) {
            return interruptibly([&](auto) { return std::make_shared<ExpertDirectory>(swarm); });
          })
      .def("serves",
           [](ExpertDirectory& directory, const std::vector<std::string>& names) {
             std::vector<ExpertUid> uids(names.size());
             std::ranges::transform(names, uids.begin(), ExpertUid::parse);
             const auto hosts = interruptibly([&](auto stop) {
               directory.swarm().survey({}, Time::max(), stop);
               return directory.find(uids);
             });
             std::vector<bool> served(hosts.size());
             for (std::size_t i = 0; i < hosts.size(); ++i) served[i] = hosts[i].has_value();
             return served;
           })
      .def("expert", [](const Directory& directory, const std::string& uid) {
        return interruptibly(
            [&](auto stop) { return RemoteExpert(directory, ExpertUid::parse(uid), stop); });
      });
}

}  // namespace floret::python
