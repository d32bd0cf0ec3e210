#include "kernels/torch/value_uses.hpp"

#include <ranges>

namespace floret {
namespace {

class DryRun final : Ops {
public:
  std::vector<ValueUse> run(const Program& program, int input_width) {
    program(*this, make(input_width, {}));
    for (const auto& [sum, term] : std::views::reverse(terms_)) {
      uses_[term].shapes_gradients |= uses_[sum].shapes_gradients;
    }
    return uses_;
  }

private:
  Value linear(Value x, const Linear& linear) override {
    return make(linear.weight.outputs(), {x});
  }
  Value norm(Value x, const Norm&) override { return make(x.width, {x}); }
  Value rotary(Value x, const Rotary&) override { return make(x.width, {x}); }
  Value attention(Value query, Value key, Value value, const Attention&) override {
    return make(query.width, {query, key, value});
  }
  Value activate(Value x, Activation) override { return make(x.width, {x}); }
  Value gated(Value gate, Value x, Activation) override { return make(x.width, {gate, x}); }
  Value join(Value a, Value b) override { return make(a.width + b.width, {a, b}); }
  Value mix(Value x, Value scores, const Mixture&) override { return make(x.width, {x, scores}); }

  Value add(Value a, Value b) override {
    const Value sum = make(a.width, {});
    for (const Value term : {a, b}) {
      note_view(term);
      terms_.emplace_back(sum.id, term.id);
    }
    return sum;
  }

  void note_view(Value view) { uses_[view.id].cuts.insert({view.first, view.first + view.width}); }

  Value make(int width, std::initializer_list<Value> inputs) {
    for (const Value input : inputs) {
      note_view(input);
      uses_[input.id].shapes_gradients = true;
    }
    uses_.push_back({.cuts = {0, width}});
    return {static_cast<int>(uses_.size()) - 1, 0, width};
  }

  std::vector<ValueUse> uses_;
  std::vector<std::pair<int, int>> terms_;  // Each sum's id, with that of one of its terms.
};

}  // namespace

std::vector<ValueUse> find_value_uses(const Program& program, int input_width) {
  return DryRun().run(program, input_width);
}

}  // namespace floret
