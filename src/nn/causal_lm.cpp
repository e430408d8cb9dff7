#include <gradatim/models/causal_lm.h>
#include <gradatim/ops.h>

#include "nn/require.h"

namespace gradatim::nn {
namespace {

void check_tokens(const Tensor& tokens) {
  require(tokens.rank() == 2 && tokens.numel() > 0,
          "a language model takes tokens of shape [batch,length], at least one, but got ",
          tokens.shape());
}

}  // namespace

Tensor CausalLM::forward(const Tensor& tokens) {
  check_tokens(tokens);
  const Tensor hidden = hidden_states(tokens);
  const Scope scope("lm_head");
  return linear(hidden, head());
}

Tensor CausalLM::loss(const Input& tokens, const Tensor& labels) {
  const ModuleScope call(*this, tokens.site);
  check_tokens(tokens);
  const auto body = [&] { return hidden_states(tokens); };
  const Tensor hidden = is_checkpointed() ? checkpoint(body, tokens.site)() : body();
  const Scope scope("lm_head");
  // Shifting the labels, and not the hidden states, leaves the large operand contiguous.
  const std::int64_t ignored = CrossEntropyOptions().ignore_index;
  const Tensor next = slice(astype(labels, DType::i64), -1, 1, labels.size(-1));
  return linear_cross_entropy(hidden, head(), pad(next, -1, 0, 1, ignored));
}

}  // namespace gradatim::nn
