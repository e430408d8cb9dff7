// What all language models have in common.
#pragma once

#include <gradatim/module.h>
#include <gradatim/ops.h>

namespace gradatim::nn {

// Where the tokens of a call stand, which a model hands down to its layers. As it is constructed,
// each row is one text from its start.
struct TokenLayout {
  // Of each token in its text. It broadcasts to [batch, length].
  Tensor positions;
  // Which keys each token may see, as `attention` takes it.
  Tensor mask;
  void fields(auto& visit) {
    visit("positions", positions);
    visit("mask", mask);
  }
};

// A model that predicts each next token.
//
// A row may hold several documents. Then `positions[batch, length]` counts from 0 in each, and the
// results are those of the documents one by one.
class CausalLM : public ModuleBase {
 public:
  // tokens[batch, length] to logits[batch, length, vocabulary].
  Tensor forward(const Tensor& tokens, const Tensor& positions = {});

  // The cross-entropy of labels[:, t + 1] given tokens[:, :t + 1], without ever holding all the
  // logits. Labels of -100 are ignored, and so is the first of each document. To learn a text, pass
  // it as both arguments.
  Tensor loss(const Input& tokens, const Tensor& labels, const Tensor& positions = {},
              Reduction reduction = Reduction::mean);

 private:
  // tokens[batch, length] to [batch, length, width].
  virtual Tensor hidden_states(const Tensor& tokens) = 0;
  // The same in any layout. A model that does not override it refuses positions.
  virtual Tensor hidden_states_in(const TokenLayout& layout, const Tensor& tokens);
  // The weight[vocabulary, width] that turns hidden states into logits.
  virtual Tensor head() const = 0;

  Tensor hidden_states_of_rows(const Tensor& tokens, const Tensor& positions);
};

}  // namespace gradatim::nn
