#pragma once

#include <gradatim/compiler.h>

#include "tensor/region.h"

namespace gradatim::detail {

// A `print` or `check` that is still to be recorded.
struct Observation {
  // What the recorded op says.
  static Observation of(const Tensor& effect);

  ir::OpKind kind;
  std::string text;
  Tensor value;
  ir::Origin origin;
};

// Hands it to the pure body or the step that is being recorded. With neither, acts at once.
void observe(const Observation& observation);

}  // namespace gradatim::detail
