// The recurrence of a Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024). For each head:
//
//   for (t = 0; t < length; ++t) {
//     if (positions[t] == 0) state = 0;
//     state *= exp(log_decay[t]);
//     state += outer(key[t], beta[t] * (value[t] - key[t] @ state));
//     read[t] = query[t] @ state;
//   }
#pragma once

#include <gradatim/tensor.h>

namespace gradatim::nn {

struct DeltaRuleInputs {
  // [batch, length, heads, width]. Keys are at most of unit length.
  Tensor query, key, value;
  // [batch, length, heads]: from 0 to 1, and at most 0.
  Tensor beta, log_decay;
  // [length] or [batch, length]: of each token in its text.
  Tensor positions;
};

struct DeltaRuleResult {
  // Shaped like the values.
  Tensor read;
  // [batch, heads, key width, value width], after the last token.
  Tensor state;
};

// With no `state`, it starts from zeros.
DeltaRuleResult gated_delta_rule(const DeltaRuleInputs& inputs, const Tensor& state = {});

}  // namespace gradatim::nn
