// Remote blocks: their passes, and their inference sessions.
#include "python/native/bridge.hpp"
#include "runtime/base/guarded.hpp"
#include "runtime/remote/remote_blocks.hpp"
#include "runtime/remote/split_pass.hpp"

namespace floret::python {
namespace {

/// Python's threads may share one.
class SharedSession {
public:
  explicit SharedSession(InferenceSession session) : session_(std::move(session)) {}

  template <class Work>
  auto use(Work work) {
    return interruptibly([&](std::stop_token stop) {
      const auto session = session_.lock();
      session->set_stop(std::move(stop));
      return work(*session);
    });
  }

private:
  Guarded<InferenceSession> session_;
};

void bind_session(nb::module_& module) {
  using Numbers = const std::vector<int>&;
  nb::class_<SharedSession>(module, "Session")
      .def("step",
           [](SharedSession& shared, Numbers sources, Numbers positions, Numbers counts,
              const Tensor& hidden) {
             return shared.use([&](InferenceSession& session) {
               if (!sources.empty()) session.reorder(sources);
               for (int row = 0; const int position : positions) session.rewind(row++, position);
               return session.step(counts, hidden);
             });
           })
      .def("recoveries",
           [](SharedSession& shared) {
             return shared.use(std::mem_fn(&InferenceSession::recoveries));
           })
      .def("route", [](SharedSession& shared) {
        std::vector<std::pair<std::string, std::pair<int, int>>> route;
        for (const Leg& leg : shared.use(std::mem_fn(&InferenceSession::route))) {
          route.emplace_back(to_string(leg.node.record.endpoint.address),
                             std::pair(leg.blocks.begin, leg.blocks.end));
        }
        return route;
      });
}

void bind_passes(nb::module_& module) {
  nb::class_<SplitPass>(module, "Pass")
      .def("output", &SplitPass::output)
      .def("backward", [](const SplitPass& pass, const Tensor& output_gradient) {
        const Gradients gradients =
            interruptibly([&](auto stop) { return pass.backward(output_gradient, stop); });
        return std::pair(gradients.input, std::vector<std::pair<int, Tensor>>(
                                              gradients.adapter.begin(), gradients.adapter.end()));
      });
}

}  // namespace

void bind_blocks(nb::module_& module) {
  bind_session(module);
  bind_passes(module);
  nb::class_<RemoteAdapter>(module, "Adapter")
      .def(nb::init<>())
      .def(nb::init<std::vector<AdapterPart>, std::uint64_t>(),
           nb::call_guard<nb::gil_scoped_release>())
      .def_static("preloaded", [](const std::shared_ptr<Swarm>& swarm, const ModelCard& model,
                                  const std::string& name) {
        return interruptibly([&](auto stop) {
          // This waits for nodes that are still starting.
          RemoteBlocks(swarm, model, {0, model.num_blocks}).fastest_legs(stop);
          return RemoteAdapter(find_preloaded(*swarm, model, name));
        });
      });
  nb::class_<RemoteBlocks>(module, "Blocks")
      .def("__init__",
           [](RemoteBlocks* self, const std::shared_ptr<Swarm>& swarm, const ModelCard& model,
              int begin, int end, const RemoteAdapter& adapter) {
             new (self) RemoteBlocks(swarm, model, {begin, end}, adapter);
           })
      .def("forward",
           [](const RemoteBlocks& blocks, const std::vector<int>& lengths, const Tensor& input,
              bool keep) {
             return interruptibly(
                 [&](auto stop) { return SplitPass(blocks, lengths, input, keep, stop); });
           })
      .def("open_session", [](const RemoteBlocks& blocks, int rows, int reserve) {
        return interruptibly([&](auto stop) {
          return std::make_shared<SharedSession>(
              blocks.open_session({.rows = rows, .reserve = reserve, .stop = stop}));
        });
      });
  module.def(
      "find_blocks", [](const std::shared_ptr<Swarm>& swarm, const std::vector<std::string>& uids) {
        std::vector<std::optional<std::pair<ModelCard, int>>> found;
        for (const auto& block : interruptibly([&](auto) { return find_blocks(swarm, uids); })) {
          auto& entry = found.emplace_back();
          if (block) entry.emplace(block->model(), block->blocks().begin);
        }
        return found;
      });
}

}  // namespace floret::python
