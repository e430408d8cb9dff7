#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace gradatim::ir {

// The three terms of a contract op's spec, one letter for each axis.
struct Contraction {
  std::string a;
  std::string b;
  std::string out;

  // Throws unless `spec` obeys the rules in op.h.
  static Contraction parse(std::string_view spec);
  std::string spec() const { return a + "," + b + "->" + out; }
  // For one more axis. Two operands have at most 32, so a letter is left.
  char unused_letter() const;
};

// Of a contract op, or of a composite with the same spec and first two operands.
double multiply_adds(const Graph& graph, const Op& op);

}  // namespace gradatim::ir
