#include "hub/jinja/renderer.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "hub/jinja/builtins.h"
#include "hub/jinja/operators.h"

namespace gradatim::hub::jinja {
namespace {

// A step evaluates one expression. A large value counts as more, since using it takes longer.
constexpr std::int64_t kMaxSteps = 10'000'000;
constexpr std::int64_t kBytesPerStep = 1024;

// The variable `loop`.
Value loop_state(const List& elements, std::int64_t index) {
  const std::int64_t size = std::ssize(elements);
  Mapping state = {{"index0", index},
                   {"index", index + 1},
                   {"first", index == 0},
                   {"last", index == size - 1},
                   {"revindex", size - index},
                   {"revindex0", size - index - 1},
                   {"length", size}};
  if (index > 0) state.emplace_back("previtem", elements[index - 1]);
  if (index + 1 < size) state.emplace_back("nextitem", elements[index + 1]);
  return state;
}

Variables unpack(const std::vector<std::string>& names, const Value& element) {
  const List parts = names.size() == 1 ? List{element} : element.elements();
  if (parts.size() != names.size()) {
    fail("cannot unpack {} values into {} names", parts.size(), names.size());
  }
  Variables variables;
  for (std::size_t i = 0; i < names.size(); ++i) variables[names[i]] = parts[i];
  return variables;
}

Value make_mapping(const List& keys_and_values) {
  Mapping mapping;
  for (std::size_t i = 0; i < keys_and_values.size(); i += 2) {
    const std::string& key = keys_and_values[i].string();
    if (std::ranges::count(mapping | std::views::keys, key) > 0) refuse("a repeated key");
    mapping.emplace_back(key, keys_and_values[i + 1]);
  }
  return mapping;
}

Call make_call(const Expression& expression, List operands) {
  Call call{.name = expression.name};
  const std::size_t positional = operands.size() - expression.keywords.size();
  for (std::size_t i = 0; i < expression.keywords.size(); ++i) {
    call.keywords.emplace_back(expression.keywords[i], operands[positional + i]);
  }
  operands.resize(positional);
  call.arguments = std::move(operands);
  return call;
}

class Renderer {
 public:
  Renderer(Variables variables, std::time_t now) : scopes_{std::move(variables)}, now_(now) {}

  std::string render(const Block& body) {
    try {
      run(body);
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
    return std::move(output_);
  }

 private:
  enum class Flow : std::uint8_t { go_on, leave_loop, skip_iteration };

  Flow run(const Block& block) {
    for (const Statement& statement : block) {
      if (const Flow flow = run(statement); flow != Flow::go_on) return flow;
    }
    return Flow::go_on;
  }

  // What the block sets is forgotten at its end, which is why templates use namespaces.
  Flow run_in_scope(const Block& block, Variables variables = {}) {
    scopes_.push_back(std::move(variables));
    const Flow flow = run(block);
    scopes_.pop_back();
    return flow;
  }

  Flow run(const Statement& statement) {
    using enum Statement::Kind;
    const auto& [kind, line, names, expressions, blocks] = statement;
    line_ = line;
    switch (kind) {
      case print:
        output_ += evaluate(expressions[0]).text();
        check_size(std::ssize(output_));
        break;
      case condition:
        for (std::size_t i = 0; i < blocks.size(); ++i) {
          if (evaluate(expressions[i]).truth()) return run(blocks[i]);
        }
        break;
      case loop: return run_loop(statement);
      case set: scopes_.back().insert_or_assign(names[0], evaluate(expressions[0])); break;
      case set_field: look_up(names[0]).assign(names[1], evaluate(expressions[0])); break;
      case scope: return run_in_scope(blocks[0]);
      case leave: return Flow::leave_loop;
      case skip: return Flow::skip_iteration;
    }
    return Flow::go_on;
  }

  Flow run_loop(const Statement& loop) {
    List elements;
    for (const Value& element : evaluate(loop.expressions[0]).elements()) {
      scopes_.push_back(unpack(loop.names, element));
      if (evaluate(loop.expressions[1]).truth()) elements.push_back(element);
      scopes_.pop_back();
    }
    // Jinja runs `else` unless some iteration reached its end.
    bool completed_one = false;
    for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
      Variables variables = unpack(loop.names, elements[i]);
      const Value& state = variables["loop"] = loop_state(elements, i);
      spend(state.length());
      const Flow flow = run_in_scope(loop.blocks[0], std::move(variables));
      if (flow == Flow::leave_loop) break;
      completed_one |= flow == Flow::go_on;
    }
    return completed_one ? Flow::go_on : run_in_scope(loop.blocks[1]);
  }

  Value look_up(const std::string& name) const {
    for (const Variables& scope : scopes_ | std::views::reverse) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    // Functions are no values here, but templates ask whether they are defined.
    return is_function(name) ? Value(true) : Undefined{name};
  }

  void spend(std::int64_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) fail("it takes more than {} steps", kMaxSteps);
  }

  Value evaluate(const Expression& expression) {
    Value value = compute(expression);
    spend(1 + value.bytes() / kBytesPerStep);
    return value;
  }

  List evaluate_operands(const Expression& expression) {
    List values;
    for (const Expression& operand : expression.operands) values.push_back(evaluate(operand));
    return values;
  }

  Value compute(const Expression& expression) {
    using enum Expression::Kind;
    const auto operand = [&](std::size_t index) { return evaluate(expression.operands[index]); };
    const auto call = [&] { return make_call(expression, evaluate_operands(expression)); };
    switch (expression.kind) {
      case constant: return expression.value;
      case variable: return look_up(expression.name);
      case list: return evaluate_operands(expression);
      case mapping: return make_mapping(evaluate_operands(expression));
      case item: return operand(0).at(operand(1));
      case slice: return take_slice(operand(0), operand(1), operand(2), operand(3));
      case negation: return !operand(0).truth();
      case conjunction:
      case disjunction: {
        const Value left = operand(0);
        return left.truth() == (expression.kind == conjunction) ? operand(1) : left;
      }
      case choice: return operand(operand(1).truth() ? 0 : 2);
      case binary: return apply_operator(expression.name, operand(0), operand(1));
      case function: return call_function(call(), now_);
      case method: return call_method(call());
      case filter: return call_filter(call());
      case test: break;
    }
    return call_test(call());
  }

  std::vector<Variables> scopes_;
  std::time_t now_;
  std::string output_;
  int line_ = 1;
  std::int64_t steps_ = 0;
};

}  // namespace

std::string render(const Block& body, Variables variables, std::time_t now) {
  return Renderer(std::move(variables), now).render(body);
}

}  // namespace gradatim::hub::jinja
