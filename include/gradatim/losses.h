// Losses, with PyTorch's formulas. ops.h has `cross_entropy`. A prediction and its target must have
// the same shape: broadcasting [n, 1] against [n] would train on the wrong thing.
#pragma once

#include <gradatim/ops.h>

namespace gradatim {

Tensor mse_loss(const Input& prediction, const Tensor& target,
                Reduction reduction = Reduction::mean);
Tensor l1_loss(const Input& prediction, const Tensor& target,
               Reduction reduction = Reduction::mean);
// Half the squared error up to an error of `delta`, and linear from there on.
Tensor huber_loss(const Input& prediction, const Tensor& target, double delta = 1,
                  Reduction reduction = Reduction::mean);
// huber_loss divided by `beta`. At 0 it is l1_loss.
Tensor smooth_l1_loss(const Input& prediction, const Tensor& target, double beta = 1,
                      Reduction reduction = Reduction::mean);

// For probabilities. Each logarithm counts as at least -100.
Tensor binary_cross_entropy(const Input& probabilities, const Tensor& target,
                            Reduction reduction = Reduction::mean);
// `positive_weight`, if it is defined, broadcasts to the logits and scales the loss of the 1s.
Tensor binary_cross_entropy_with_logits(const Input& logits, const Tensor& target,
                                        const Tensor& positive_weight = {},
                                        Reduction reduction = Reduction::mean);

// For log_probabilities[..., classes] and integer labels[...].
Tensor nll_loss(const Input& log_probabilities, const Tensor& labels,
                Reduction reduction = Reduction::mean, std::int64_t ignore_index = -100);
// KL(target || prediction) of each distribution along the last axis. The mean is over the
// distributions, which for two axes is PyTorch's "batchmean".
Tensor kl_div(const Input& log_probabilities, const Tensor& target,
              Reduction reduction = Reduction::mean);

}  // namespace gradatim
