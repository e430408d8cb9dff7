// Linear cross-entropy in plain ops that never hold all the logits.
#pragma once

#include <gradatim/ops.h>

#include "ir/origin.h"

namespace gradatim::passes {

struct SweepOptions {
  CrossEntropyOptions loss;
  bool hits = false;
  bool x_gradient = false;
  bool weight_gradient = false;
  ir::Origin gradient_origin;
  // On each of the `ranks`, which will have equal shares of the rows.
  std::int64_t max_logits = 0;
  std::int64_t ranks = 1;
};

// All but the loss are undefined unless they were asked for. The gradients are those for a
// cotangent of 1.
struct Sweep {
  Tensor loss;
  // The number of labels that are the argmax of their logits.
  Tensor hits;
  Tensor x_gradient;
  Tensor weight_gradient;
};

// Records one pass over chunks of the rows of x[N,D], for weight[V,D] and labels[N], none of them
// empty. Each chunk's logits give its losses and gradients, and are then dead. In outline,
//
//   %loss = linear_cross_entropy %x, %w, %labels
//   %dx, %dw = linear_cross_entropy_grad %x, %w, %labels, %one
//
// becomes, for each chunk %c of %x,
//
//   %logits = contract[spec="nd,vd->nv"] %c, %w; %losses, %d = (pointwise ops and reductions)
//   %dc = contract[spec="nv,vd->nd"] %d, %w
//   %term = contract[spec="nv,nd->vd"] %d, %c; %dw = add %dw_so_far, %term
Sweep sweep_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& labels,
                          const SweepOptions& options);

}  // namespace gradatim::passes
