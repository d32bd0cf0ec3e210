#include "runtime/remote/expert_mixture.hpp"

#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "runtime/base/log.hpp"
#include "runtime/experts/quorum.hpp"
#include "runtime/serving/checks.hpp"
#include "runtime/transport/stoppable.hpp"

namespace floret {
namespace {

using Share = ExpertMixture::Share;
using Rows = std::span<const std::size_t>;

// An input that overflows would break every expert in turn.
constexpr int most_detours = 3;

Time after(std::optional<Duration> timeout) {
  return timeout ? Clock::now() + *timeout : Time::max();
}

Shape with_rows(Shape shape, std::int64_t rows) {
  shape.at(0) = rows;
  return shape;
}

std::span<std::byte> row_of(const Tensor& tensor, std::size_t row) {
  const std::size_t size = tensor.bytes().size() / tensor.size(0);
  return tensor.bytes().subspan(row * size, size);
}

Tensors gather(const Tensors& tensors, Rows rows) {
  Tensors gathered;
  for (const Tensor& all : tensors) {
    const Tensor& some =
        gathered.emplace_back(all.dtype(), with_rows(all.shape(), std::ssize(rows)));
    for (std::size_t i = 0; i < rows.size(); ++i)
      std::ranges::copy(row_of(all, rows[i]), row_of(some, i).begin());
  }
  return gathered;
}

void scatter_add(const Tensors& parts, Rows rows, const Tensors& sums) {
  for (std::size_t n = 0; n < parts.size(); ++n) {
    for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
      const auto row = static_cast<std::int64_t>(rows[i]);
      sums[n].slice(row, row + 1).add(parts[n].slice(i, i + 1));
    }
  }
}

Tensors zeros(std::span<const TensorHeader> headers, std::int64_t rows) {
  Tensors tensors;
  for (const TensorHeader& header : headers)
    tensors.push_back(Tensor::zeros(with_rows(header.shape, rows)));
  return tensors;
}

bool have_same_shapes(const ExpertSchema& one, const ExpertSchema& other) {
  const auto match = [](const TensorHeader& a, const TensorHeader& b) {
    return a.dtype == b.dtype && a.shape == b.shape;
  };
  return std::ranges::equal(one.inputs, other.inputs, match) &&
         std::ranges::equal(one.outputs, other.outputs, match);
}

/// Of the schemas that take these inputs, the one that most of the experts have.
ExpertSchema usual_schema(std::span<const Share> shares, const Tensors& inputs) {
  std::vector<std::pair<int, const ExpertSchema*>> votes;
  for (const Share& share : shares) {
    const ExpertSchema& schema = share.host.schema;
    try {
      check_tensors(inputs, schema.inputs);
    } catch (const Error& error) {
      if (&share != &shares.back() || !votes.empty()) continue;
      refuse("the inputs do not fit the expert {}: {}", to_string(share.host.uid), error.what());
    }
    const auto alike = std::ranges::find_if(
        votes, [&](const auto& vote) { return have_same_shapes(*vote.second, schema); });
    ++(alike == votes.end() ? votes.emplace_back(0, &schema) : *alike).first;
  }
  return *std::ranges::max(votes, {}, [](const auto& vote) { return vote.first; }).second;
}

void check_scores(std::span<const Tensor> scores, const Tensors& inputs,
                  std::span<const int> grid) {
  const std::int64_t samples = inputs.empty() || inputs[0].shape().empty() ? 0 : inputs[0].size(0);
  const auto fits = [&](const Tensor& each, int size) {
    return each.shape() == Shape{samples, size} && is_finite(each);
  };
  if (samples == 0) refuse("a mixture needs at least one sample");
  if (!std::ranges::equal(scores, grid, fits))
    refuse("a mixture needs a finite score for each sample and coordinate; is its input finite?");
}

/// What each share's call gave in time. Fails if that leaves a sample short.
std::vector<std::optional<Tensors>> collect(ExpertCalls& calls, std::span<const Share> shares,
                                            Quorum quorum, std::string_view minimum,
                                            std::set<ExpertUid>& broken) {
  std::vector<std::optional<Tensors>> answers(shares.size());
  std::optional<Error> cause;
  std::size_t ended = 0;
  for (; auto outcome = calls.next(quorum.deadline()); ++ended) {
    if (outcome->error) {
      log::debug("leaving out {}", outcome->error->what());
      if (outcome->error->fault() == Fault::internal) broken.insert(shares[outcome->call].host.uid);
      // A node's loss is the cause that another try may cure.
      if (!cause || cause->fault() != Fault::gone) cause = std::move(outcome->error);
    } else {
      answers[outcome->call] = std::move(outcome->tensors);
      quorum.note_answer(shares[outcome->call].samples, Clock::now());
    }
  }
  if (!cause && ended < shares.size())
    cause.emplace(Fault::busy, fmt::format("{} did not answer in time", shares.size() - ended));
  if (quorum.samples_short() > 0) {
    fail(cause ? cause->fault() : Fault::gone, "{} samples have fewer experts than {}: {}",
         quorum.samples_short(), minimum, cause ? cause->what() : "too few are served");
  }
  if (std::ranges::none_of(answers, &std::optional<Tensors>::has_value))
    log::warn("no expert of a mixture has answered: {}",
              cause ? cause->what() : "none was there to ask");
  return answers;
}

}  // namespace

ExpertMixture::ExpertMixture(std::shared_ptr<ExpertDirectory> directory, MixtureOptions options)
    : directory_(std::move(directory)), options_(std::move(options)) {
  const auto& [name, grid, k_best, k_min, backward_k_min, forward, backward, grace] = options_;
  if (ExpertUid::parse(name + ".0").name != name)
    refuse("a mixture's name is its experts' uid up to the first dot, not '{}'", name);
  if (grid.empty() || grid.size() > ExpertUid::max_dimensions || std::ranges::min(grid) < 1 ||
      std::ranges::max(grid) > ExpertUid::max_coordinate + 1) {
    refuse("a grid has 1 to {} sizes from 1 to {}, not [{}]", ExpertUid::max_dimensions,
           ExpertUid::max_coordinate + 1, fmt::join(grid, ", "));
  }
  if (k_best < 1) refuse("k_best must be at least 1, not {}", k_best);
  if (std::min(k_min, backward_k_min) < 0 || std::max(k_min, backward_k_min) > k_best)
    refuse("k_min and backward_k_min must be from 0 to k_best, which is {}", k_best);
  for (const auto& timeout : {forward, backward, grace}) {
    if (timeout && (*timeout < Duration::zero() || *timeout > std::chrono::years(1)))
      refuse("a mixture's timeouts must be from zero to a year; leave one unset for no limit");
  }
}

std::vector<Share> ExpertMixture::choose(std::span<const Tensor> scores, const Tensors& inputs,
                                         Effort& effort) {
  const auto beams = directory_->search(options_.name, scores, options_.k_best, effort.broken);
  std::map<ExpertUid, Share> by_uid;
  for (std::size_t sample = 0; sample < beams.size(); ++sample) {
    for (std::size_t rank = 0; rank < beams[sample].size(); ++rank) {
      Share& share = by_uid[{options_.name, beams[sample][rank].coordinates}];
      share.samples.push_back(sample);
      share.slots.push_back(sample * options_.k_best + rank);
    }
  }
  std::vector<ExpertUid> uids;
  uids.reserve(by_uid.size());
  for (const auto& [uid, share] : by_uid) uids.push_back(uid);
  std::vector<Share> shares;
  for (auto& host : directory_->find(uids)) {
    if (!host) continue;
    shares.push_back(std::move(by_uid.at(host->uid)));
    shares.back().host = std::move(*host);
  }
  if (shares.empty()) return shares;
  const ExpertSchema& schema = schema_.emplace(usual_schema(shares, inputs));
  std::erase_if(shares, [&](const Share& share) {
    if (have_same_shapes(share.host.schema, schema)) return false;
    log::debug("leaving out {}, whose shapes differ from the others'", to_string(share.host.uid));
    return effort.broken.insert(share.host.uid).second;
  });
  for (Share& share : shares) share.inputs = gather(inputs, share.samples);
  return shares;
}

ExpertMixture::Pass ExpertMixture::try_forward(std::span<const Tensor> scores,
                                               const Tensors& inputs, Effort& effort) {
  std::vector<Share> shares = choose(scores, inputs, effort);
  // Only now, since a first lookup may take seconds.
  const Time deadline =
      effort.deadline.emplace(effort.deadline.value_or(after(options_.forward_timeout)));
  if (!schema_ || (shares.empty() && options_.k_min > 0)) {
    fail(Fault::gone, "no node serves an expert in {}.[0:{}]; `floret status` lists those served",
         options_.name, fmt::join(options_.grid, "].[0:"));
  }
  const std::int64_t samples = check_tensors(inputs, schema_->inputs);
  const std::int64_t k = options_.k_best;
  Pass pass{Tensor(DType::i64, {samples * k, std::ssize(options_.grid)}),
            zeros(schema_->outputs, samples * k),
            {},
            *schema_};

  ExpertCalls calls(directory_->swarm(), effort.stop);
  for (const Share& share : shares) calls.forward(share.host, share.inputs);
  const Quorum quorum(std::vector(samples, options_.k_min), Clock::now(), deadline,
                      options_.timeout_after_k_min);
  const auto answers = collect(calls, shares, quorum, "k_min", effort.broken);

  std::ranges::fill(pass.experts.bytes(), std::byte{0xFF});
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const std::optional<Tensors>& outputs = answers[i];
    if (!outputs) continue;
    scatter_add(*outputs, shares[i].slots, pass.outputs);
    for (const std::size_t slot : shares[i].slots) {
      std::ranges::copy(shares[i].host.uid.coordinates,
                        reinterpret_cast<std::int64_t*>(row_of(pass.experts, slot).data()));
    }
    pass.shares.push_back(std::move(shares[i]));
  }
  const auto by_sample = [&](Tensor& tensor) {
    Shape shape = with_rows(tensor.shape(), k);
    shape.insert(shape.begin(), samples);
    tensor = tensor.reshape(std::move(shape));
  };
  by_sample(pass.experts);
  std::ranges::for_each(pass.outputs, by_sample);
  return pass;
}

ExpertMixture::Pass ExpertMixture::forward(std::span<const Tensor> scores, const Tensors& inputs,
                                           const std::stop_token& stop) {
  check_scores(scores, inputs, options_.grid);
  Effort effort{stop};
  std::optional<Error> breakage;
  int detours = 0;
  for (std::optional<Time> last_try;;) {
    const std::size_t known_broken = effort.broken.size();
    try {
      return try_forward(scores, inputs, effort);
    } catch (const Error& error) {
      check_not_stopped(stop);
      const Time deadline = effort.deadline.value_or(Time::max());
      if (!breakage && error.fault() == Fault::internal) breakage = error;
      if (effort.broken.size() > known_broken && ++detours <= most_detours &&
          Clock::now() < deadline)
        continue;
      if (breakage) throw Error(*breakage);
      if (!last_try) last_try = std::min(deadline, after(directory_->swarm().options().timeout));
      if (!may_pass(error) || Clock::now() + retry_pause >= *last_try) throw;
    }
    directory_->swarm().refresh(2 * retry_pause);
    std::this_thread::sleep_for(retry_pause);
  }
}

Tensors ExpertMixture::backward(const Pass& pass, const Tensors& output_gradients,
                                const std::stop_token& stop) const {
  const auto fits = [](const Tensor& gradient, const Tensor& output) {
    return gradient.shape() == output.shape() && is_finite(gradient);
  };
  if (!std::ranges::equal(output_gradients, pass.outputs, fits))
    refuse("a mixture needs a finite gradient for each output; no expert has been trained");
  const std::int64_t samples = pass.experts.size(0);
  Tensors by_slot;
  for (std::size_t i = 0; i < output_gradients.size(); ++i) {
    by_slot.push_back(output_gradients[i].reshape(
        with_rows(pass.schema.outputs[i].shape, samples * options_.k_best)));
  }

  const Time deadline = after(options_.backward_timeout);
  ExpertCalls calls(directory_->swarm(), stop);
  std::vector<int> needs(samples);
  for (const Share& share : pass.shares) {
    calls.backward(share.host, share.inputs, gather(by_slot, share.slots));
    for (const std::size_t sample : share.samples)
      needs[sample] = std::min(needs[sample] + 1, options_.backward_k_min);
  }
  const Quorum quorum(std::move(needs), Clock::now(), deadline, options_.timeout_after_k_min);
  std::set<ExpertUid> broken;
  const auto answers = collect(calls, pass.shares, quorum, "backward_k_min", broken);

  // In order of uid, not of arrival, so that the sums repeat.
  Tensors sums = zeros(pass.schema.backward_outputs(), samples);
  for (std::size_t i = 0; i < answers.size(); ++i) {
    if (const auto& gradients = answers[i]) scatter_add(*gradients, pass.shares[i].samples, sums);
  }
  return sums;
}

}  // namespace floret
