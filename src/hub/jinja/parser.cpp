#include "hub/jinja/parser.h"

#include <utility>

#include "hub/jinja/expression_parser.h"

namespace gradatim::hub::jinja {
namespace {

class Parser {
  using enum Statement::Kind;

 public:
  explicit Parser(std::string_view source) : tokens_(source) {}

  Block run() {
    try {
      Block body = block();
      if (tokens_.accept("{%")) fail("'{}' closes nothing", tokens_.peek().text);
      return body;
    } catch (const Error& error) {
      fail("line {}: {}", tokens_.peek().line, error.what());
    }
  }

 private:
  // Stops at the end, or before a tag that closes or divides a block.
  Block block() {
    check_depth(++depth_);
    Block statements;
    while (!at_block_end()) statements.push_back(statement());
    --depth_;
    return statements;
  }

  bool at_block_end() const {
    if (!tokens_.sees("{%")) return tokens_.peek().kind == Token::Kind::end;
    const std::string& tag = tokens_.peek(1).text;
    return tag.starts_with("end") || tag == "else" || tag == "elif";
  }

  bool accept_tag(std::string_view name) {
    return tokens_.sees(name, 1) && tokens_.accept("{%") && tokens_.accept(name);
  }

  // Each tag's `%}` is left for whoever goes on from it.
  Block body() {
    tokens_.expect("%}");
    return block();
  }

  void expect_tag(const std::string& name) {
    if (accept_tag(name)) return;
    tokens_.accept("{%");
    tokens_.fail_expecting("'" + name + "'");
  }

  Statement statement() {
    Statement result{.kind = print, .line = tokens_.peek().line};
    if (tokens_.accept("{{")) {
      result.expressions.push_back(parse_expressions(tokens_));
      tokens_.expect("}}");
    } else if (tokens_.accept("{%")) {
      read_tag(tokens_.take_name(), result);
      tokens_.expect("%}");
    } else {
      result.expressions.push_back({.value = tokens_.take().text});
    }
    return result;
  }

  void read_tag(const std::string& name, Statement& result) {
    if (name == "if") return read_condition(result);
    if (name == "for") return read_loop(result);
    if (name == "set") return read_assignment(result);
    if (name == "macro") return read_macro(result);
    if (name == "filter") return read_filter(result);
    if (name == "generation") return read_generation(result);
    if (name != "break" && name != "continue") refuse("the tag '" + name + "'");
    if (open_loops_ == 0) fail("'{}' is outside a loop", name);
    result.kind = name == "break" ? leave : skip;
  }

  void read_condition(Statement& result) {
    result.kind = condition;
    do {
      result.expressions.push_back(parse_expression(tokens_));
      result.blocks.push_back(body());
    } while (accept_tag("elif"));
    if (accept_tag("else")) {
      result.expressions.push_back({.value = true});
      result.blocks.push_back(body());
    }
    expect_tag("endif");
  }

  void read_names(Statement& result) {
    const bool is_bracketed = tokens_.accept("(");
    do {
      result.names.push_back(tokens_.take_name());
    } while (tokens_.accept(","));
    if (is_bracketed) tokens_.expect(")");
  }

  // A block whose text becomes a value. No `break` may leave it.
  void read_printed_block(Statement& result, const std::string& closing) {
    const int outer_loops = std::exchange(open_loops_, 0);
    result.blocks.push_back(body());
    open_loops_ = outer_loops;
    expect_tag(closing);
  }

  void read_loop(Statement& result) {
    result.kind = loop;
    read_names(result);
    tokens_.expect("in");
    result.expressions.push_back(parse_unconditional(tokens_));
    result.expressions.push_back(tokens_.accept("if") ? parse_expression(tokens_)
                                                      : Expression{.value = true});
    ++open_loops_;
    result.blocks.push_back(body());
    --open_loops_;
    result.blocks.push_back(accept_tag("else") ? body() : Block());
    expect_tag("endfor");
  }

  void read_assignment(Statement& result) {
    read_names(result);
    result.kind = result.names.size() == 1 && tokens_.accept(".") ? set_field : set;
    if (result.kind == set_field) result.names.push_back(tokens_.take_name());
    if (tokens_.accept("=")) return result.expressions.push_back(parse_expressions(tokens_));
    result.expressions.push_back(tokens_.accept("|")
                                     ? parse_block_filters(tokens_)
                                     : Expression{.kind = Expression::Kind::printed});
    read_printed_block(result, "endset");
  }

  void read_filter(Statement& result) {
    result.expressions.push_back(parse_block_filters(tokens_));
    read_printed_block(result, "endfilter");
  }

  void read_macro(Statement& result) {
    result.kind = macro;
    result.names.push_back(tokens_.take_name());
    tokens_.expect("(");
    tokens_.for_each_until(")", [&] {
      result.names.push_back(tokens_.take_name());
      if (result.expressions.empty() && !tokens_.sees("=")) return;
      tokens_.expect("=");
      result.expressions.push_back(parse_expression(tokens_));
    });
    read_printed_block(result, "endmacro");
  }

  // transformers' own tag, which marks a reply and prints it as it is.
  void read_generation(Statement& result) {
    result.kind = scope;
    result.blocks.push_back(body());
    expect_tag("endgeneration");
  }

  TokenStream tokens_;
  int depth_ = 0;
  int open_loops_ = 0;
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).run(); }

}  // namespace gradatim::hub::jinja
