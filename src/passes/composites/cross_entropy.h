// Linear cross-entropy in plain ops that never hold all the logits.
#pragma once

#include <gradatim/ops.h>

#include "ir/origin.h"

namespace gradatim::passes {

struct SweepOptions {
  CrossEntropyOptions loss;
  bool x_gradient = false;
  bool weight_gradient = false;
  ir::Origin gradient_origin;
  // On each of the `ranks`, which will have equal shares of the rows.
  std::int64_t max_logits = 0;
  std::int64_t ranks = 1;
};

// The gradients are those for a cotangent of 1, and undefined unless they were asked for.
struct Sweep {
  Tensor loss;
  Tensor x_gradient;
  Tensor weight_gradient;
};

// Records one pass over chunks of the rows of x[N,D], for weight[V,D] and labels[N], none of them
// empty. Each chunk's logits give its losses and gradients, and are then dead.
Sweep sweep_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& labels,
                          const SweepOptions& options);

}  // namespace gradatim::passes
