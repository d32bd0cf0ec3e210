#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <caf/actor_cast.hpp>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/execution_unit.hpp>
#include <caf/scheduler/abstract_coordinator.hpp>
#include <caf/send.hpp>
#include <caf/stateful_actor.hpp>
#include <caf/type_id.hpp>
#include <caf/typed_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/units.hpp"

// Everything that CAF 1.x spells differently, and the few habits that keep actors out of trouble.

/// A box never leaves the process.
template <class Content>
struct caf::allowed_unsafe_message_type<std::shared_ptr<Content>> : std::true_type {};

namespace floret {

/// Carries any type in a message, even one that cannot be copied.
template <class Content>
using Box = std::shared_ptr<Content>;

template <class Content>
Box<Content> box(Content content) {
  return std::make_shared<Content>(std::move(content));
}

template <class... Arguments>
using Told = caf::reacts_to<Arguments...>;

template <class Answer, class... Arguments>
using Asked = caf::replies_to<Arguments...>::template with<Answer>;

/// Sends without a return address: an error that came back would kill the sender.
template <class Handle, class... Arguments>
void tell(const Handle& actor, Arguments&&... arguments) {
  caf::anon_send(actor, std::forward<Arguments>(arguments)...);
}

template <class Handle, class... Arguments>
void tell_urgently_if(bool urgent, const Handle& actor, Arguments&&... arguments) {
  if (urgent) {
    caf::anon_send<caf::message_priority::high>(actor, std::forward<Arguments>(arguments)...);
  } else {
    caf::anon_send(actor, std::forward<Arguments>(arguments)...);
  }
}

/// Stands in for one of the scheduler's workers, for a single message to an actor that is idle.
class LentThread final : public caf::execution_unit {
public:
  using execution_unit::execution_unit;

  void exec_later(caf::resumable* actor) override {
    if (!std::exchange(is_taken_, true) && actor->resume(this, 1) != caf::resumable::resume_later) {
      caf::intrusive_ptr_release(actor);
    } else {
      system().scheduler().enqueue(actor);
    }
  }

private:
  bool is_taken_ = false;
};

/// An urgent message, which an idle actor handles on this thread before the call returns: waking
/// another thread costs more than a decode step's handling. The caller must hold no lock.
template <class Handle, class... Arguments>
void tell_at_once(const Handle& actor, Arguments&&... arguments) {
  using Message = caf::detail::type_list<std::decay_t<Arguments>...>;
  static_assert(caf::response_type_unbox<caf::signatures_of_t<Handle>, Message>::valid);
  if (!actor) return;
  LentThread thread(&actor->home_system());
  actor->eq_impl(caf::make_message_id(caf::message_priority::high), nullptr, &thread,
                 std::forward<Arguments>(arguments)...);
}

template <class Handle, class... Arguments>
void tell_later(Duration delay, const Handle& actor, Arguments&&... arguments) {
  caf::delayed_anon_send(actor, delay, std::forward<Arguments>(arguments)...);
}

inline void shut_down(const caf::actor& actor) {
  tell_urgently_if(true, actor, caf::exit_msg{{}, caf::exit_reason::user_shutdown});
}

inline caf::error to_caf(const Error& error) {
  return {static_cast<std::uint8_t>(static_cast<int>(error.fault()) + 1), caf::atom("floret"),
          caf::make_message(std::string(error.what()))};
}

/// Nothing for CAF's own errors, which mean that an actor died.
inline std::optional<Error> from_caf(const caf::error& error) {
  if (!error || error.category() != caf::atom("floret")) return std::nullopt;
  if (!error.context().match_elements<std::string>()) return std::nullopt;
  return Error(static_cast<Fault>(error.code() - 1), error.context().get_as<std::string>(0));
}

inline std::string explain(const caf::actor_system& system, const caf::error& error) {
  const auto own = from_caf(error);
  return own ? own->what() : system.render(error);
}

/// Answers with what `work` returns, or with what it throws.
template <class Work>
auto answer(Work work) -> caf::result<decltype(work())> {
  try {
    return work();
  } catch (const std::exception& error) {
    return to_caf(as_error(error));
  }
}

/// Asks without a timeout, since an actor that dies answers with an error.
template <class Self, class Handle, class OnAnswer, class OnError, class... Arguments>
void ask(Self* self, const Handle& actor, OnAnswer on_answer, OnError on_error,
         Arguments&&... arguments) {
  self->request(actor, caf::infinite, std::forward<Arguments>(arguments)...)
      .then(std::move(on_answer), std::move(on_error));
}

template <class Self, class OnDown>
void on_down(Self* self, OnDown handler) {
  self->set_down_handler([handler](caf::down_msg& down) { handler(down); });
}

/// Idle workers sleep. Work stealing polls, and would take a quarter of a core from the kernels.
inline caf::actor_system_config& use_work_sharing(caf::actor_system_config& config) {
  return config.set("scheduler.policy", caf::atom("sharing")).set("scheduler.max-throughput", 32);
}

template <class Shell>
struct ShellState {
  std::optional<Shell> shell;
};

/// Makes an actor of a class with a `Handle`, a constructor that takes the actor and `arguments`,
/// and a `behavior()`. The object is made on the actor's thread, and destroyed when it exits.
/// An exception that escapes it ends the actor, with that as the reason.
template <class Shell, caf::spawn_options Options = caf::no_spawn_options, class... Arguments>
Shell::Handle spawn_shell(caf::actor_system& system, const Arguments&... arguments) {
  using Self = Shell::Handle::template stateful_pointer<ShellState<Shell>>;
  const auto make = [=](Self self) -> Shell& {
    return self->state.shell.emplace(self, arguments...);
  };
  const auto start = [](Self self,
                        const decltype(make)& make_shell) -> Shell::Handle::behavior_type {
    self->set_exception_handler([](std::exception_ptr& thrown) {
      try {
        std::rethrow_exception(thrown);
      } catch (const std::exception& error) {
        return to_caf(as_error(error));
      }
    });
    return make_shell(self).behavior();
  };
  // Not captured: CAF dereferences a null pointer for a function that it is given no argument for.
  return system.spawn<Options>(start, make);
}

}  // namespace floret
