// A parsed template.
#pragma once

#include <string>
#include <vector>

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

struct Expression {
  enum class Kind : std::uint8_t {
    constant,     // value
    variable,     // name
    list,         // [a, b]
    tuple,        // (a, b)
    mapping,      // {a: b, c: d}
    item,         // a[b]
    attribute,    // a.value
    slice,        // a[b:c:d]
    negation,     // not a
    conjunction,  // a and b
    disjunction,  // a or b
    choice,       // a if b else c
    binary,       // a name b
    printed,      // what the block of a `set` or a `filter` printed
    function,     // name(a, b)
    method,       // a.name(b)
    filter,       // a | name(b)
    test,         // a is name(b)
  };

  Kind kind = Kind::constant;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  // The names of a call's last operands, or ** for a mapping of more.
  std::vector<std::string> keywords;
  int depth = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : std::uint8_t {
    print,      // {{ expressions[0] }}
    condition,  // if expressions[0]: blocks[0], elif expressions[1]: blocks[1], ...
    loop,       // for names in expressions[0] if expressions[1]: blocks[0], else: blocks[1]
    set,        // set names = expressions[0]
    set_field,  // set names[0].names[1] = expressions[0]
    macro,      // macro names[0](names[1], ...): blocks[0], with expressions as the last defaults
    scope,      // blocks[0], with variables of its own
    leave,      // break
    skip,       // continue
  };

  Kind kind;
  int line;
  std::vector<std::string> names;
  std::vector<Expression> expressions;
  // A `print` or a `set` may have one, whose text is `printed` in the expression.
  std::vector<Block> blocks;
};

}  // namespace gradatim::hub::jinja
