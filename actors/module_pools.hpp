#pragma once

#include "actors/node_context.hpp"
#include "actors/supervisor.hpp"

namespace floret {

/// The forward and backward pools of a block or an expert, as children of its actor.
class ModulePools {
public:
  template <class Self>
  ModulePools(Self* self, const Context& context)
      : system_(self->system()),
        children_(self, std::bind_front(&NodeContext::note_crash, context)) {
    on_down(self, [this](const caf::down_msg& down) { children_.handle(down); });
  }

  /// `publish` is called whenever one of them has started or restarted.
  void start(const Context& context, int device, const std::string& module, int max_batch_size,
             const std::function<void(const Pools&)>& publish) {
    for (const auto& [pass, pool] :
         {std::pair{"forward", &pools_.forward}, {"backward", &pools_.backward}}) {
      const std::string name = fmt::format("{} {}", pass, module);
      children_.start(name, [this, context, device, name, max_batch_size, publish, started = pool] {
        *started = spawn_pool(system_, context, device, Work::training, name, max_batch_size);
        publish(pools_);
        return *started;
      });
    }
  }

  Box<Children> children() const { return box(children_.children()); }

private:
  caf::actor_system& system_;
  Pools pools_;
  Supervisor children_;
};

}  // namespace floret
