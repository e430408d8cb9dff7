#pragma once

#include <string>
#include <string_view>

namespace gradatim::ir {

// The three terms of a contract op's spec, one letter for each axis.
struct Contraction {
  std::string a;
  std::string b;
  std::string out;

  // Throws unless `spec` obeys the rules in op.h.
  static Contraction parse(std::string_view spec);
  std::string spec() const { return a + "," + b + "->" + out; }
};

}  // namespace gradatim::ir
