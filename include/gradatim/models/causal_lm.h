// What all language models have in common.
#pragma once

#include <gradatim/module.h>

namespace gradatim::nn {

// A model that predicts each next token.
class CausalLM : public ModuleBase {
 public:
  // tokens[batch, length] to logits[batch, length, vocabulary].
  Tensor forward(const Tensor& tokens);

  // The mean cross-entropy of labels[:, t + 1] given tokens[:, :t + 1], without ever holding all
  // the logits. Labels of -100 are ignored. To learn a text, pass it as both arguments.
  Tensor loss(const Input& tokens, const Tensor& labels);

 private:
  // tokens[batch, length] to [batch, length, width].
  virtual Tensor hidden_states(const Tensor& tokens) = 0;
  // The weight[vocabulary, width] that turns hidden states into logits.
  virtual Tensor head() const = 0;
};

}  // namespace gradatim::nn
