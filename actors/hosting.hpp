#pragma once

#include <set>

#include "actors/node_context.hpp"
#include "actors/supervisor.hpp"

namespace floret {

/// The part of the node actor that gets it from its start to serving its experts and some blocks,
/// and from there to other blocks. Each phase asks one actor one thing, and asks again if that
/// actor crashes.
class Hosting {
public:
  struct Events {
    std::function<void(BlockRange)> on_serving;
    std::function<void(const Error&)> on_failure;
  };

  Hosting(NodeActor::pointer self, Context context, Supervisor& children, Events events);

  /// Does whatever is due. Nothing is, once the node is stopping.
  void advance();
  void note_loaded(int block);
  void note_expert_started();
  void note_failed(int block, const Error& error);
  int loaded_blocks() const { return static_cast<int>(loaded_.size()); }

private:
  enum class Phase {
    joining,
    opening_experts,
    naming_experts,
    loading_experts,
    starting_experts,
    opening,
    choosing,
    loading,
    measuring,
    serving,
    vacating
  };

  template <class Handle, class Answer, class... Arguments>
  void consult(Handle Roster::* job, void (Hosting::*then)(const Answer&),
               const Arguments&... arguments);
  void joined(const std::string& model);
  void opened_experts(const Box<Uids>& saved);
  void named_experts(const Box<Uids>& uids);
  void loaded_experts(const Box<Uids>& uids);
  void turn_to_model();
  void opened(const Box<ModelCard>& model);
  void start_crew(int device);
  void start_device(int index, Work work);
  void chosen(const Box<BlockRange>& blocks);
  void measured(const float& blocks_per_second);
  void load(BlockRange blocks);
  void look_around();
  void serve();
  void vacate_for(BlockRange target);
  bool is_stopping() const { return context_->stopping.stop_requested(); }

  NodeActor::pointer self_;
  Context context_;
  Supervisor& children_;
  Events events_;

  Phase phase_ = Phase::joining;
  bool consulting_ = false;
  std::string model_;
  Box<Uids> experts_;
  std::size_t experts_started_ = 0;
  std::string digest_;
  BlockRange hosted_;    // Those that have an actor.
  BlockRange previous_;  // Where to return to if a move fails.
  BlockRange target_;
  std::set<int> loaded_;
  Time vacate_by_;

  bool looking_ = false;
  Time look_at_;
  Time may_move_at_;
};

}  // namespace floret
