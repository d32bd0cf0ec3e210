#pragma once

#include <functional>
#include <list>

#include "actors/catalogue.hpp"
#include "runtime/node/restart_budget.hpp"

namespace floret {

/// An actor's children. It restarts those that crash, and shuts all down when it is destroyed.
class Supervisor {
public:
  enum class OnCrash { restart, forget };

  using CrashReport = std::function<void(const std::string&)>;

  explicit Supervisor(caf::local_actor* parent, CrashReport report = {})
      : parent_(parent), report_(std::move(report)) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { stop_all(); }

  /// `spawn` returns the child, and is called again for each restart.
  template <class Spawn>
  void start(std::string name, const Spawn& spawn, OnCrash on_crash = OnCrash::restart) {
    launch(children_.emplace_back(
        std::move(name), [spawn] { return caf::actor_cast<caf::actor>(spawn()); }, on_crash));
  }
  void stop(const std::string& name);
  void stop_all();
  /// Throws when a child has crashed too often.
  void handle(const caf::down_msg& down);

  bool empty() const { return children_.empty(); }
  Children children() const;

private:
  struct Child {
    std::string name;
    std::function<caf::actor()> spawn;
    OnCrash on_crash;
    caf::actor actor;
    RestartBudget budget;
    bool stopping = false;
  };

  void launch(Child& child);

  caf::local_actor* parent_;
  CrashReport report_;
  std::list<Child> children_;
};

}  // namespace floret
