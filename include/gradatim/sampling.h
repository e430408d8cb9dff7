// Random choices. They draw from the thread's generator, as `rand` does.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

// i64: 0, ..., count - 1 in a random order.
Tensor randperm(std::int64_t count, Site site = Site::current());

// i64[..., count]: positions on the last axis of `weights`, drawn in proportion to them. Without
// replacement no position comes twice, and those of weight 0 come only when no other is left. The
// step fails if a weight is negative or not finite, or if a row has only zeros.
Tensor multinomial(const Input& weights, std::int64_t count, bool replacement = false);

// i64[...]: for logits[..., classes], one class of each row, drawn from its softmax.
Tensor categorical(const Input& logits);

// In the dtype of `probabilities`: 1 with each probability, and otherwise 0. The step fails unless
// they are from 0 to 1.
Tensor bernoulli(const Input& probabilities);

// Normal draws in the shape that the two broadcast to. Gradients reach both.
Tensor normal(const Input& mean, const Operand& deviation);

}  // namespace gradatim
