// Measuring a classifier whose logits are too many to hold.
#pragma once

#include <gradatim/ops.h>

namespace gradatim {

// Sums over the labels that are not ignored, each of rank 0.
struct Score {
  Tensor loss;
  // How many of the labels are the argmax of their logits. It is a float, as the loss is.
  Tensor hits;

  void fields(auto& visit) {
    visit("loss", loss);
    visit("hits", hits);
  }
};

// The summed `linear_cross_entropy` and the hits, from one pass that never holds all the logits.
// It is for evaluation: its gradient does hold them.
Score linear_score(const Input& x, const Tensor& weight, const Tensor& labels,
                   std::int64_t ignore_index = CrossEntropyOptions().ignore_index);

}  // namespace gradatim
