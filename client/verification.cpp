#include "client/verification.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <random>

#include "kernels/survey.hpp"
#include "runtime/base/log.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

constexpr int probe_tokens = 32;
/// About an embedding's, so that a block's output is mostly its own work.
constexpr float probe_spread = 0.02F;
/// Well above what 8-bit activations cost in one block.
constexpr double tolerance = 0.05;

struct Answer {
  Arithmetic arithmetic;
  Tensor output;
};

/// The median, since a near tie in a mixture may send a few tokens to other experts.
double typical_error(const Tensor& actual, const Tensor& expected) {
  std::vector<double> errors;
  for (std::int64_t token = 0; token < expected.size(0); ++token) {
    const auto ours = actual.slice(token, token + 1).floats();
    const auto theirs = expected.slice(token, token + 1).floats();
    double difference = 0;
    double size = std::numeric_limits<float>::min();
    for (std::size_t i = 0; i < theirs.size(); ++i) {
      difference += std::pow(double{ours[i]} - theirs[i], 2);
      size += std::pow(theirs[i], 2);
    }
    errors.push_back(std::sqrt(difference / size));
  }
  std::ranges::sort(errors);
  return errors[errors.size() / 2];
}

bool agree(const Answer& a, const Answer& b) {
  if (a.arithmetic == b.arithmetic && a.arithmetic.kernels.starts_with("tuned")) {
    return std::ranges::equal(a.output.bytes(), b.output.bytes());
  }
  return typical_error(a.output, b.output) <= tolerance;
}

/// As a node with that encoding would have sent it.
Answer over_wire(Answer answer, const std::string& wire) {
  const TensorHeader header{DType::f32, answer.output.shape(), parse_encoding(wire)};
  answer.output = decode_tensor(header, encode_tensor(answer.output, header.encoding));
  answer.arithmetic.wire = wire;
  return answer;
}

Tensor random_probe(int tokens, int width) {
  std::mt19937_64 random(random_id());
  std::normal_distribution<float> normal(0, probe_spread);
  Tensor probe(DType::f32, {tokens, width});
  std::ranges::generate(probe.floats(), [&] { return normal(random); });
  return probe;
}

class Verification {
public:
  Verification(LanguageModel& model, Reference reference)
      : model_(model), swarm_(*model.swarm()), reference_(reference) {
    int tokens = std::min(probe_tokens, model.card().context_length);
    for (const Peer& peer : swarm_.survey()) {
      if (!peer.info.record.serves(model.card().digest)) continue;
      verdicts_.push_back({peer.info});
      tokens = std::clamp(peer.info.max_batch_size, 1, tokens);
    }
    for (const auto& [record, cause, name] : swarm_.unreachable()) {
      if (!record.serves(model.card().digest)) continue;
      verdicts_.push_back({.node = {.record = record, .name = name}, .failure = cause});
    }
    probe_ = random_probe(tokens, model.shape().hidden_size);
  }

  std::vector<NodeVerdict> run() && {
    for (int block = 0; block < model_.card().num_blocks; ++block) {
      for (const auto& [weights, replicas] : ask_holders(block)) judge(block, replicas);
    }
    return std::move(verdicts_);
  }

private:
  struct Replica {
    NodeVerdict* verdict;
    Answer answer;
  };
  using Replicas = std::vector<Replica>;

  /// By weight type. A node whose reply is of no use is judged here.
  std::map<std::string, Replicas> ask_holders(int block) {
    const Message request{
        0, Forward{model_.card().digest, {block, block + 1}, lengths()}, {probe_}};
    std::vector<std::pair<NodeVerdict*, std::future<Message>>> asked;
    for (NodeVerdict& verdict : verdicts_) {
      const NodeRecord& record = verdict.node.record;
      if (!verdict.failure.empty() || !record.blocks.contains(block)) continue;
      asked.emplace_back(
          &verdict, swarm_.rpc().call(record.endpoint, request, swarm_.options().request_timeout));
    }
    std::map<std::string, Replicas> answers;
    for (auto& [verdict, awaited] : asked) {
      const Message reply = awaited.get();
      const Arithmetic& arithmetic = verdict->node.record.arithmetic;
      if (const auto* failure = reply.as<Failure>()) {
        verdict->failure = fmt::format("block {}: {}", block, failure->message);
      } else if (is_an_output(reply.tensors)) {
        answers[arithmetic.weights].push_back({verdict, {arithmetic, reply.tensors.front()}});
      } else {
        verdict->wrong_blocks.push_back(block);
      }
    }
    return answers;
  }

  bool is_an_output(const Tensors& tensors) const {
    return tensors.size() == 1 && tensors[0].dtype() == DType::f32 &&
           tensors[0].shape() == probe_.shape() && is_finite(tensors[0]);
  }

  void judge(int block, const Replicas& replicas) {
    const auto all_agree_with = [&](const Replica& one) {
      return std::ranges::all_of(
          replicas, [&](const Replica& other) { return agree(one.answer, other.answer); });
    };
    if (reference_ == Reference::replicas_first && replicas.size() > 1 &&
        std::ranges::all_of(replicas, all_agree_with)) {
      for (const Replica& replica : replicas) ++replica.verdict->checked_by_replica;
      return;
    }
    try {
      const Answer truth = compute_like(replicas.front().verdict->node, block);
      for (const auto& [verdict, answer] : replicas) {
        if (!agree(answer, over_wire(truth, answer.arithmetic.wire))) {
          verdict->wrong_blocks.push_back(block);
        }
        ++verdict->checked_locally;
      }
    } catch (const Error& error) {
      for (const Replica& replica : replicas) {
        replica.verdict->failure =
            fmt::format("block {} cannot be computed here: {}", block, error.what());
      }
    }
  }

  Answer compute_like(const NodeInfo& node, int block) const {
    const Model local = model_.local_model(std::array{Leg{node}});
    log::info("computing block {} here, in {}", block, name_of(local.weight_type()));
    const std::array blocks{local.load_block(block)};
    return {arithmetic_of(local, {}), Engine(local, 0).forward(blocks, probe_, lengths())};
  }

  std::vector<int> lengths() const { return {static_cast<int>(probe_.size(0))}; }

  LanguageModel& model_;
  Swarm& swarm_;
  Reference reference_;
  std::vector<NodeVerdict> verdicts_;
  Tensor probe_;
};

}  // namespace

std::vector<NodeVerdict> verify_nodes(LanguageModel& model, Reference reference) {
  return Verification(model, reference).run();
}

}  // namespace floret
