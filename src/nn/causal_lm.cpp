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

bool is_index(const Tensor& x) { return x.dtype() == DType::i64 || x.dtype() == DType::i32; }

// Two tokens are of one document if they agree on where in the row it starts.
TokenLayout packed(const Tensor& positions) {
  const Tensor starts = unsqueeze(arange(positions.size(1)) - positions, 1);
  return {.positions = positions, .mask = unsqueeze(starts, -1) == unsqueeze(starts, -2)};
}

}  // namespace

Tensor CausalLM::hidden_states_in(const TokenLayout& /*layout*/, const Tensor& /*tokens*/) {
  detail::reject_here(class_name() + " takes no positions; override hidden_states_in to use them");
}

Tensor CausalLM::hidden_states_of_rows(const Tensor& tokens, const Tensor& positions) {
  check_tokens(tokens);
  if (!positions.defined()) return hidden_states(tokens);
  require(is_index(positions) && positions.shape() == tokens.shape(), "the positions are ",
          to_string(positions.dtype()), positions.shape(),
          ", but must be integers shaped like the tokens, ", tokens.shape());
  return hidden_states_in(packed(positions), tokens);
}

Tensor CausalLM::forward(const Tensor& tokens, const Tensor& positions) {
  const Tensor hidden = hidden_states_of_rows(tokens, positions);
  const Scope scope("lm_head");
  return linear(hidden, head());
}

Tensor CausalLM::loss(const Input& tokens, const Tensor& labels, const Tensor& positions,
                      Reduction reduction) {
  const ModuleScope call(*this, tokens.site);
  const auto body = [&] { return hidden_states_of_rows(tokens, positions); };
  const Tensor hidden = is_checkpointed() ? checkpoint(body, tokens.site)() : body();
  const Scope scope("lm_head");
  const CrossEntropyOptions options{.reduction = reduction};
  Tensor targets = astype(labels, DType::i64);
  if (positions.defined()) targets = where(positions == 0, options.ignore_index, targets);
  // Shifting the labels, and not the hidden states, leaves the large operand contiguous.
  const Tensor next = slice(targets, -1, 1, labels.size(-1));
  return linear_cross_entropy(hidden, head(), pad(next, -1, 0, 1, options.ignore_index), options);
}

}  // namespace gradatim::nn
