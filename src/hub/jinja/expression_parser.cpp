#include "hub/jinja/expression_parser.h"

#include <charconv>

namespace gradatim::hub::jinja {
namespace {

using enum Expression::Kind;

Expression literal(Value value) { return {.value = std::move(value)}; }

void add_operand(Expression& parent, Expression operand) {
  parent.depth = std::max(parent.depth, operand.depth + 1);
  check_depth(parent.depth);
  parent.operands.push_back(std::move(operand));
}

template <class... Operands>
Expression node(Expression::Kind kind, std::string name, Operands... operands) {
  Expression result{.kind = kind, .name = std::move(name)};
  (add_operand(result, std::move(operands)), ...);
  return result;
}

// One function for each of Jinja's levels of precedence, from the loosest.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression expression() {
    check_depth(++depth_);
    Expression result = any_of();
    while (tokens_.accept("if")) {
      Expression condition = any_of();
      Expression otherwise = tokens_.accept("else") ? expression() : literal(Undefined{});
      result = node(choice, "", std::move(result), std::move(condition), std::move(otherwise));
    }
    --depth_;
    return result;
  }

  Expression any_of() { return chain(disjunction, {"or"}, &ExpressionParser::all_of); }

  // After a `|`.
  Expression with_filter(Expression subject) {
    Expression result = node(filter, tokens_.take_name(), std::move(subject));
    if (tokens_.accept("(")) add_arguments(result);
    return result;
  }

 private:
  Expression all_of() { return chain(conjunction, {"and"}, &ExpressionParser::negated); }

  Expression negated() {
    int count = 0;
    while (tokens_.accept("not")) ++count;
    Expression result = comparison();
    while (count-- > 0) result = node(negation, "", std::move(result));
    return result;
  }

  Expression comparison() {
    Expression left = sum();
    if (!sees_relation()) return left;
    Expression result = related(std::move(left));
    if (!sees_relation()) return result;
    // a < b < c means a < b and b < c. Only a simple b is copied, since copies could nest.
    Expression middle = result.operands[1];
    if (middle.depth > 2) refuse("this chain of comparisons");
    return node(conjunction, "", std::move(result), related(std::move(middle)));
  }

  bool sees_relation() const {
    return sees_any({"==", "!=", "<", "<=", ">", ">=", "in"}) ||
           (tokens_.sees("not") && tokens_.sees("in", 1));
  }

  Expression related(Expression left) {
    const std::string prefix = tokens_.accept("not") ? "not " : "";
    const std::string relation = prefix + tokens_.take().text;
    return node(binary, relation, std::move(left), sum());
  }

  Expression sum() { return chain(binary, {"+", "-"}, &ExpressionParser::concatenation); }
  Expression concatenation() { return chain(binary, {"~"}, &ExpressionParser::product); }
  Expression product() { return chain(binary, {"*", "/", "//", "%"}, &ExpressionParser::power); }
  Expression power() { return chain(binary, {"**"}, &ExpressionParser::filtered); }

  Expression filtered() {
    Expression result =
        tokens_.accept("-") ? node(binary, "*", literal(std::int64_t{-1}), postfix()) : postfix();
    while (true) {
      if (tokens_.accept("|")) {
        result = with_filter(std::move(result));
      } else if (tokens_.accept("is")) {
        result = tested(std::move(result));
      } else {
        return result;
      }
    }
  }

  Expression tested(Expression subject) {
    const bool inverted = tokens_.accept("not");
    Expression result = node(test, tokens_.take_name(), std::move(subject));
    if (tokens_.accept("(")) {
      add_arguments(result);
    } else if (sees_any({"[", "{"}) ||
               (tokens_.peek().kind != Token::Kind::symbol && !sees_any({"and", "or", "else"}))) {
      add_operand(result, postfix());
    }
    return inverted ? node(negation, "", std::move(result)) : result;
  }

  Expression postfix() {
    Expression result = primary();
    while (true) {
      if (tokens_.accept("[")) {
        result = subscript(std::move(result));
      } else if (tokens_.accept(".")) {
        result = member(std::move(result));
      } else {
        return result;
      }
    }
  }

  Expression member(Expression subject) {
    if (tokens_.peek().kind == Token::Kind::integer) {
      return node(item, "", std::move(subject), number<std::int64_t>());
    }
    const std::string& name = tokens_.take_name();
    const bool is_call = tokens_.accept("(");
    Expression result = node(is_call ? method : attribute, name, std::move(subject));
    result.value = name;
    if (is_call) add_arguments(result);
    return result;
  }

  Expression subscript(Expression subject) {
    const auto bound = [&] { return sees_any({":", "]"}) ? literal(nullptr) : expression(); };
    Expression result = node(item, "", std::move(subject), bound());
    if (tokens_.accept(":")) {
      result.kind = slice;
      add_operand(result, bound());
      add_operand(result, tokens_.accept(":") ? bound() : literal(nullptr));
    }
    tokens_.expect("]");
    return result;
  }

  Expression primary() {
    switch (tokens_.peek().kind) {
      case Token::Kind::integer: return number<std::int64_t>();
      case Token::Kind::real: return number<double>();
      case Token::Kind::string: return strings();
      case Token::Kind::word: return named();
      default: return bracketed();
    }
  }

  template <class Number>
  Expression number() {
    const std::string& digits = tokens_.take().text;
    const char* end = digits.data() + digits.size();
    Number value = 0;
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    if (stop != end || error != std::errc()) refuse("the number " + digits);
    return literal(value);
  }

  Expression strings() {
    std::string text;
    while (tokens_.peek().kind == Token::Kind::string) text += tokens_.take().text;
    return literal(std::move(text));
  }

  Expression named() {
    const std::string& name = tokens_.take_name();
    if (name == "true" || name == "True") return literal(true);
    if (name == "false" || name == "False") return literal(false);
    if (name == "none" || name == "None") return literal(nullptr);
    if (!tokens_.accept("(")) return node(variable, name);
    Expression call = node(function, name);
    add_arguments(call);
    return call;
  }

  Expression bracketed() {
    Expression result{.kind = list};
    const auto add_element = [&] { add_operand(result, expression()); };
    if (tokens_.accept("[")) {
      tokens_.for_each_until("]", add_element);
    } else if (tokens_.accept("{")) {
      result.kind = mapping;
      tokens_.for_each_until("}", [&] {
        add_element();
        tokens_.expect(":");
        add_element();
      });
    } else if (tokens_.accept("(")) {
      result.kind = tuple;
      if (tokens_.accept(")")) return result;
      Expression first = expression();
      if (tokens_.accept(")")) return first;
      if (!tokens_.accept(",")) tokens_.fail_expecting("')'");
      add_operand(result, std::move(first));
      tokens_.for_each_until(")", add_element);
    } else {
      tokens_.fail_expecting("a value");
    }
    return result;
  }

  void add_arguments(Expression& call) {
    tokens_.for_each_until(")", [&] {
      if (tokens_.accept("**")) {
        call.keywords.emplace_back("**");
      } else if (tokens_.sees("=", 1) || !call.keywords.empty()) {
        call.keywords.push_back(tokens_.take_name());
        tokens_.expect("=");
      }
      add_operand(call, expression());
    });
  }

  Expression chain(Expression::Kind kind, std::initializer_list<std::string_view> operators,
                   Expression (ExpressionParser::*operand)()) {
    Expression result = (this->*operand)();
    while (sees_any(operators)) {
      const std::string& name = tokens_.take().text;
      result = node(kind, name, std::move(result), (this->*operand)());
    }
    return result;
  }

  bool sees_any(std::initializer_list<std::string_view> spellings) const {
    return std::ranges::any_of(spellings, [&](std::string_view s) { return tokens_.sees(s); });
  }

  TokenStream& tokens_;
  int depth_ = 0;
};

}  // namespace

Expression parse_expression(TokenStream& tokens) { return ExpressionParser(tokens).expression(); }
Expression parse_unconditional(TokenStream& tokens) { return ExpressionParser(tokens).any_of(); }

Expression parse_expressions(TokenStream& tokens) {
  Expression first = parse_expression(tokens);
  if (!tokens.sees(",")) return first;
  Expression result = node(tuple, "", std::move(first));
  while (tokens.accept(",")) add_operand(result, parse_expression(tokens));
  return result;
}

Expression parse_block_filters(TokenStream& tokens) {
  Expression result{.kind = printed};
  do {
    result = ExpressionParser(tokens).with_filter(std::move(result));
  } while (tokens.accept("|"));
  return result;
}

}  // namespace gradatim::hub::jinja
