#include "hub/jinja/renderer.h"

#include <algorithm>

#include "base/error.h"
#include "hub/jinja/builtins.h"
#include "hub/jinja/operators.h"

namespace gradatim::hub::jinja {
namespace {

// A step evaluates one expression. Making or reading through a large value counts as more, and so
// does searching many names.
constexpr std::int64_t kMaxSteps = 10'000'000;
constexpr std::int64_t kBytesPerStep = 1024;
constexpr std::int64_t kNamesPerStep = 16;
// Of blocks and expressions that are under way, in all the macros that are. It bounds the stack.
constexpr int kMaxNesting = 500;

void unpack(const std::vector<std::string>& names, const Value& value, Variables& variables) {
  if (names.size() == 1) return set_variable(variables, names[0], value);
  const List parts = value.elements();
  if (parts.size() != names.size()) {
    fail("cannot unpack {} values into {} names", parts.size(), names.size());
  }
  for (std::size_t i = 0; i < names.size(); ++i) set_variable(variables, names[i], parts[i]);
}

class Renderer {
 public:
  Renderer(Variables variables, std::time_t now) : now_(now) {
    scopes_.push_back({.variables = std::move(variables)});
  }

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

  // What a scope sets is forgotten at its end, which is why templates use namespaces.
  struct Scope {
    // Where other names are sought. For a macro that is where it was defined, and not its caller.
    std::size_t parent = 0;
    Variables variables;
  };

  void open_scope() { scopes_.push_back({.parent = scopes_.size() - 1}); }
  void close_scope() { scopes_.pop_back(); }
  Variables& locals() { return scopes_.back().variables; }

  void descend() {
    if (++nesting_ > kMaxNesting) fail("its macros nest more than {} levels deep", kMaxNesting);
  }

  void spend(std::int64_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) fail("it takes more than {} steps", kMaxSteps);
  }

  Value charged(Value value) {
    spend(value.bytes() / kBytesPerStep);
    return value;
  }

  Flow run(const Block& block) {
    descend();
    Flow flow = Flow::go_on;
    for (auto next = block.begin(); next != block.end() && flow == Flow::go_on; ++next)
      flow = run(*next);
    --nesting_;
    return flow;
  }

  Flow run_in_scope(const Block& block) {
    open_scope();
    const Flow flow = run(block);
    close_scope();
    return flow;
  }

  // Takes what has been printed since the output had that size.
  Value take_output(std::size_t start) {
    Value text = output_.substr(start);
    output_.resize(start);
    return charged(std::move(text));
  }

  Flow run(const Statement& statement) {
    using enum Statement::Kind;
    const auto& [kind, line, names, expressions, blocks] = statement;
    line_ = line;
    spend(1 + std::ssize(names) * std::ssize(locals()) / kNamesPerStep);
    switch (kind) {
      case print: write(value_of(statement)); break;
      case condition:
        for (std::size_t i = 0; i < blocks.size(); ++i) {
          if (evaluate(expressions[i]).truth()) return run(blocks[i]);
        }
        break;
      case loop: return run_loop(statement);
      case set: {
        const Value value = value_of(statement);
        unpack(names, value, locals());
        break;
      }
      case set_field: look_up(names[0]).assign(names[1], value_of(statement)); break;
      case macro: set_variable(locals(), names[0], Function{&statement, scopes_.size() - 1}); break;
      case scope: return run_in_scope(blocks[0]);
      case leave: return Flow::leave_loop;
      case skip: return Flow::skip_iteration;
    }
    return Flow::go_on;
  }

  void write(const Value& value) {
    spend(value.bytes() / kBytesPerStep);
    if (value.is(Value::Kind::string)) {
      output_ += value.string();
    } else {
      output_ += value.text();
    }
    check_size(std::ssize(output_));
  }

  // Of a `print` or a `set`.
  Value value_of(const Statement& statement) {
    if (!statement.blocks.empty()) {
      const std::size_t start = output_.size();
      run_in_scope(statement.blocks[0]);
      printed_ = take_output(start);
    }
    return evaluate(statement.expressions[0]);
  }

  Flow run_loop(const Statement& loop) {
    const auto elements = std::make_shared<List>();
    for (Value& element : charged(evaluate(loop.expressions[0])).elements()) {
      open_scope();
      unpack(loop.names, element, locals());
      if (evaluate(loop.expressions[1]).truth()) elements->push_back(std::move(element));
      close_scope();
    }
    // Jinja runs `else` unless some iteration reached its end.
    bool completed_one = false;
    for (std::int64_t i = 0; i < std::ssize(*elements); ++i) {
      spend(1);
      open_scope();
      unpack(loop.names, (*elements)[i], locals());
      set_variable(locals(), "loop", Loop{elements, i});
      const Flow flow = run(loop.blocks[0]);
      close_scope();
      if (flow == Flow::leave_loop) break;
      completed_one |= flow == Flow::go_on;
    }
    return completed_one ? Flow::go_on : run_in_scope(loop.blocks[1]);
  }

  Value call_macro(const Function& function, const Call& call) {
    const Statement& macro = *function.macro;
    const std::vector<std::string_view> parameters(macro.names.begin() + 1, macro.names.end());
    const std::size_t first_default = parameters.size() - macro.expressions.size();
    spend(std::ssize(parameters) * (1 + std::ssize(call.keywords)));
    const Arguments arguments(call, parameters);
    arguments.check("macro");

    const int caller_line = line_;
    scopes_.push_back({.parent = function.scope});
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const Value* given = arguments.find(i);
      Value value = given != nullptr     ? *given
                    : i >= first_default ? evaluate(macro.expressions[i - first_default])
                                         : Undefined{std::string(parameters[i])};
      locals().emplace_back(parameters[i], std::move(value));
    }
    const std::size_t start = output_.size();
    run(macro.blocks[0]);
    close_scope();
    line_ = caller_line;
    return take_output(start);
  }

  Value call_named(const Call& call) {
    const Value callee = look_up(call.name);
    if (callee.is(Value::Kind::undefined) || callee.function().macro == nullptr)
      return charged(call_function(call, now_));
    return call_macro(callee.function(), call);
  }

  Value look_up(std::string_view name) {
    for (std::size_t i = scopes_.size() - 1;; i = scopes_[i].parent) {
      spend(std::ssize(scopes_[i].variables) / kNamesPerStep);
      if (const Value* found = find_variable(scopes_[i].variables, name)) return *found;
      if (i == 0) break;
    }
    return is_function(name) ? Value(Function{}) : Undefined{std::string(name)};
  }

  Value evaluate(const Expression& expression) {
    spend(1);
    descend();
    Value value = compute(expression);
    --nesting_;
    return value;
  }

  // For an operand that is read through, and not just passed on.
  Value read_operand(const Expression& expression, std::size_t index) {
    return charged(evaluate(expression.operands[index]));
  }

  List evaluate_operands(const Expression& expression) {
    List values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) values.push_back(evaluate(operand));
    return values;
  }

  Value make_mapping(const Expression& expression) {
    const List keys_and_values = evaluate_operands(expression);
    Mapping mapping;
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2) {
      spend(std::ssize(mapping) / kNamesPerStep);
      set_key(mapping, keys_and_values[i], keys_and_values[i + 1]);
    }
    return mapping;
  }

  Call make_call(const Expression& expression) {
    Call call{.name = expression.name, .arguments = evaluate_operands(expression)};
    for (const Value& argument : call.arguments) spend(argument.bytes() / kBytesPerStep);
    const std::size_t positional = call.arguments.size() - expression.keywords.size();
    for (std::size_t i = 0; i < expression.keywords.size(); ++i) {
      const Value& value = call.arguments[positional + i];
      if (expression.keywords[i] != "**") {
        call.keywords.emplace_back(expression.keywords[i], value);
        continue;
      }
      for (const auto& [name, each] : value.mapping())
        call.keywords.emplace_back(name.string(), each);
    }
    spend(std::ssize(call.keywords) * std::ssize(call.keywords) / kNamesPerStep);
    call.arguments.resize(positional);
    return call;
  }

  // What is looked inside. A list's elements are found at once, and others by a search.
  Value container(const Expression& expression) {
    Value value = evaluate(expression.operands[0]);
    if (value.is(Value::Kind::mapping)) spend(value.length() / kNamesPerStep);
    if (value.is(Value::Kind::string)) spend(value.bytes() / kBytesPerStep);
    return value;
  }

  Value compute_binary(const Expression& expression) {
    const Value left = read_operand(expression, 0);
    return charged(apply_operator(expression.name, left, read_operand(expression, 1)));
  }

  Value compute_slice(const Expression& expression) {
    const List operands = evaluate_operands(expression);
    return take_slice(charged(operands[0]), operands[1], operands[2], operands[3]);
  }

  Value compute(const Expression& expression) {
    using enum Expression::Kind;
    const auto operand = [&](std::size_t index) { return evaluate(expression.operands[index]); };
    switch (expression.kind) {
      case constant: return expression.value;
      case variable: return look_up(expression.name);
      case printed: return printed_;
      case list: return evaluate_operands(expression);
      case tuple: return {evaluate_operands(expression), Value::Subtype::tuple};
      case mapping: return make_mapping(expression);
      case item: return container(expression).at(operand(1));
      case attribute: return container(expression).attribute(expression.value);
      case slice: return compute_slice(expression);
      case negation: return !operand(0).truth();
      case conjunction:
      case disjunction: {
        const Value left = operand(0);
        return left.truth() == (expression.kind == conjunction) ? operand(1) : left;
      }
      case choice: return operand(operand(1).truth() ? 0 : 2);
      case binary: return compute_binary(expression);
      case function: return call_named(make_call(expression));
      case method: return charged(call_method(make_call(expression)));
      case filter: return charged(call_filter(make_call(expression)));
      case test: break;
    }
    return call_test(make_call(expression));
  }

  std::vector<Scope> scopes_;
  std::time_t now_;
  std::string output_;
  // The text of the last block that a `set` or a `filter` ran.
  Value printed_;
  int line_ = 1;
  int nesting_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace

std::string render(const Block& body, Variables variables, std::time_t now) {
  return Renderer(std::move(variables), now).render(body);
}

}  // namespace gradatim::hub::jinja
