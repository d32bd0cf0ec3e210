#include "runtime/chat/jinja/interpreter.hpp"

#include "runtime/base/error.hpp"
#include "runtime/chat/jinja/budget.hpp"
#include "runtime/chat/jinja/builtins.hpp"
#include "runtime/chat/jinja/functions.hpp"
#include "runtime/chat/jinja/limits.hpp"
#include "runtime/chat/jinja/operators.hpp"
#include "runtime/chat/jinja/printing.hpp"

// NOLINTBEGIN(misc-no-recursion): `descend` bounds it.
namespace floret::jinja {

struct Scope {
  std::shared_ptr<Scope> outer;
  Variables variables;
};

namespace {

using Kind = Node::Kind;
using Type = Value::Type;

enum class Flow { onward, break_loop, continue_loop };

/// An error ends the rendering, so nothing here is restored after one.
class Interpreter {
public:
  Interpreter(Variables variables, std::time_t now)
      : functions_(now), scope_(std::make_shared<Scope>(Scope{nullptr, std::move(variables)})) {}

  Rendering render(const Node& block) try {
    const Budget budget;
    execute(block);
    return std::move(rendering_);
  } catch (const Error& error) {
    refuse("line {}: {}", line_, error.what());
  }

private:
  /// Does the work of a node, at its line.
  template <class Work>
  auto descend(const Node& node, Work work) {
    const int outer_line = std::exchange(line_, node.line);
    spend(node.name.size());
    if (++depth_ > max_depth) refuse("it recurses more than {} levels deep", max_depth);
    auto result = work();
    --depth_;
    line_ = outer_line;
    return result;
  }

  /// Does some work in a scope of its own.
  template <class Work>
  auto within(std::shared_ptr<Scope> outer, Work work) {
    auto previous = std::exchange(scope_, std::make_shared<Scope>(Scope{std::move(outer), {}}));
    auto result = work();
    scope_ = std::move(previous);
    return result;
  }

  bool writes_result() const { return out_ == &rendering_.text; }

  Flow execute(const Node& node) {
    return descend(node, [&] { return execute_statement(node); });
  }

  Flow execute_statement(const Node& node) {
    const std::vector<Node>& parts = node.parts;
    switch (node.kind) {
      case Kind::break_loop: return Flow::break_loop;
      case Kind::continue_loop: return Flow::continue_loop;
      case Kind::branch: return execute_branch(parts);
      case Kind::loop: execute_loop(parts); break;
      case Kind::output: out_->append(to_text(evaluate(parts[0]))); break;
      case Kind::assign: assign(parts[0], evaluate(parts[1])); break;
      case Kind::generation: execute_generation(parts[0]); break;
      case Kind::macro:
        scope_->variables[node.name] = Value::callable({node.name, {}, &node, scope_});
        break;
      default:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement); flow != Flow::onward) return flow;
        }
    }
    return Flow::onward;
  }

  Flow execute_branch(const std::vector<Node>& parts) {
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      if (evaluate(parts[i]).is_true()) return execute(parts[i + 1]);
    }
    return Flow::onward;
  }

  void execute_generation(const Node& block) {
    const std::size_t begin = out_->size();
    within(scope_, [&] { return execute(block); });
    if (writes_result() && begin < out_->size()) {
      rendering_.generated.push_back({begin, out_->size()});
    }
  }

  void execute_loop(const std::vector<Node>& parts) {
    const Node& target = parts[0];
    Value visited = evaluate(parts[1]).elements();
    spend(visited.own_weight());
    if (const Node& condition = parts[2];
        condition.kind != Kind::literal || !condition.value.is_true()) {
      Items kept = visited.items();
      std::erase_if(kept, [&](const Value& item) {
        return within(scope_, [&] {
          assign(target, item);
          return !evaluate(condition).is_true();
        });
      });
      visited = Value::sequence(std::move(kept));
    }
    bool completed = false;  // Jinja runs the `else` unless a pass reaches the end of the block.
    for (std::size_t i = 0; i < visited.items().size(); ++i) {
      const Value& item = visited.items()[i];
      const std::size_t begin = out_->size();
      const Flow flow = within(scope_, [&] {
        assign(target, item);
        scope_->variables["loop"] = Value::loop(visited, i);
        return execute(parts[3]);
      });
      if (writes_result() && begin < out_->size() && item.is(Type::mapping)) {
        rendering_.passes.push_back({item, {begin, out_->size()}});
      }
      completed = completed || flow == Flow::onward;
      if (flow == Flow::break_loop) break;
    }
    if (!completed) within(scope_, [&] { return execute(parts[4]); });
  }

  void assign(const Node& target, const Value& value) {
    spend(target.name.size());
    if (target.kind == Kind::variable) {
      scope_->variables[target.name] = value;
    } else if (target.kind == Kind::attribute) {
      evaluate(target.parts[0]).variables()[target.name] = value;
    } else {
      const Value elements = value.elements();
      const Items& items = elements.items();
      if (items.size() != target.parts.size()) {
        refuse("cannot unpack {} values into {} names", items.size(), target.parts.size());
      }
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.parts[i], items[i]);
    }
  }

  Value evaluate(const Node& node) {
    return descend(node, [&] { return evaluate_expression(node); });
  }

  Value evaluate_expression(const Node& node) {
    const std::vector<Node>& parts = node.parts;
    switch (node.kind) {
      case Kind::literal: return node.value;
      case Kind::variable: return look_up(node.name);
      case Kind::capture: return within(scope_, [&] { return capture(parts[0]); });
      case Kind::call: return call(node);
      case Kind::comparison: return Value::boolean(holds(parts));
      case Kind::negation: return Value::boolean(!evaluate(parts[0]).is_true());
      case Kind::choice: return evaluate(parts[evaluate(parts[0]).is_true() ? 1 : 2]);
      case Kind::conjunction:
      case Kind::disjunction: {
        const Value left = evaluate(parts[0]);
        return left.is_true() == (node.kind == Kind::conjunction) ? evaluate(parts[1]) : left;
      }
      case Kind::filter:
      case Kind::test: {
        const Value operand = evaluate(parts[0]);
        const Arguments arguments = arguments_of(node, node.name);
        if (node.kind == Kind::filter) return apply_filter(operand, arguments);
        return Value::boolean(apply_test(operand, arguments));
      }
      default: {
        Items operands;
        operands.reserve(parts.size());
        for (const Node& part : parts) operands.push_back(evaluate(part));
        return combine(node, std::move(operands));
      }
    }
  }

  /// The expressions that need each of their parts.
  static Value combine(const Node& node, Items operands) {
    switch (node.kind) {
      case Kind::list: return Value::sequence(std::move(operands));
      case Kind::tuple: return Value::sequence(std::move(operands), Sequence::tuple);
      case Kind::arithmetic: return calculate(node.name, operands[0], operands[1]);
      case Kind::sign:
        if (!operands[0].is_number()) operands[0].reject("a number");
        return calculate("*", operands[0], Value::integer(node.name == "-" ? -1 : 1));
      case Kind::mapping: {
        Entries entries;
        for (std::size_t i = 0; i < operands.size(); i += 2) {
          put(entries, operands[i], operands[i + 1]);
        }
        return Value::mapping(std::move(entries));
      }
      default: return access(node, operands);
    }
  }

  static Value access(const Node& node, const Items& operands) {
    const Value& owner = operands[0];
    if (node.kind == Kind::attribute) return attribute_of(owner, node.value);
    if (node.kind == Kind::item) return item_of(owner, operands[1]);
    return slice_of(owner, operands[1], operands[2], operands[3]);
  }

  Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->outer.get()) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return Functions::has(name) ? Value::callable({name}) : Value::undefined(name);
  }

  bool holds(const std::vector<Node>& chain) {
    Value left = evaluate(chain[0]);
    for (const Node& link : std::span(chain).subspan(1)) {
      Value right = evaluate(link.parts[0]);
      if (!compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value capture(const Node& block) {
    Text text;
    Text* const outer = std::exchange(out_, &text);
    execute(block);
    out_ = outer;
    return Value::string(std::move(text));
  }

  Arguments arguments_of(const Node& node, std::string_view callee) {
    Arguments arguments{callee};
    const auto add_named = [&](std::string_view name, const Value& value) {
      spend((arguments.named.size() + 1) * (name.size() + sizeof(Value)));
      arguments.named.emplace_back(name, value);
    };
    for (const Node& part : std::span(node.parts).subspan(1)) {
      if (part.kind != Kind::keyword) {
        arguments.positional.push_back(evaluate(part));
      } else if (const Value value = evaluate(part.parts[0]); !part.name.empty()) {
        add_named(part.name, value);
      } else {
        for (const auto& [key, item] : value.entries()) add_named(key.view(), item);
      }
    }
    return arguments;
  }

  Value call(const Node& node) {
    const Node& named = node.parts[0];
    const Value function = evaluate(named);
    if (function.is(Type::undefined) && named.kind == Kind::attribute) {
      refuse("the method '{}' of {} is not supported", named.value.view(),
             evaluate(named.parts[0]).description());
    }
    const Callable& callable = function.as_callable();
    const Arguments arguments = arguments_of(node, callable.name);
    if (callable.macro != nullptr) return call_macro(callable, arguments);
    return callable.self ? call_method(*callable.self, arguments) : functions_.call(arguments);
  }

  Value call_macro(const Callable& callable, const Arguments& arguments) {
    const std::vector<Node>& parts = callable.macro->parts;
    std::vector<Parameter> parameters;
    for (const Node& part : std::span(parts).first(parts.size() - 1)) {
      spend();
      parameters.push_back({part.name, Value()});
    }
    const Items given = arguments.match(parameters);
    std::shared_ptr<Scope> home = callable.scope.lock();
    if (!home)
      refuse("calling '{}' outside the block that defines it is not supported", callable.name);
    return within(std::move(home), [&] {
      for (std::size_t i = 0; i < given.size(); ++i) {
        const bool passed = i < arguments.positional.size() || arguments.find(parts[i].name);
        scope_->variables[parts[i].name] = passed ? given[i] : evaluate(parts[i].parts[0]);
      }
      return capture(parts.back());
    });
  }

  Functions functions_;
  std::shared_ptr<Scope> scope_;
  Rendering rendering_;
  Text* out_ = &rendering_.text;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

Rendering interpret(const Node& block, Variables variables, std::time_t now) {
  return Interpreter(std::move(variables), now).render(block);
}

}  // namespace floret::jinja
// NOLINTEND(misc-no-recursion)
