// The options and results of the functions in linalg.h.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim::linalg {

struct TriangularOptions {
  bool upper = false;
  // Takes the diagonal to be ones, and does not read it.
  bool unit_diagonal = false;

  void fields(auto& visit) {
    visit("upper", upper);
    visit("unit_diagonal", unit_diagonal);
  }
};

// A determinant as sign * exp(log_abs), which does not overflow.
struct SignedLog {
  Tensor sign;
  Tensor log_abs;

  void fields(auto& visit) {
    visit("sign", sign);
    visit("log_abs", log_abs);
  }
};

}  // namespace gradatim::linalg
