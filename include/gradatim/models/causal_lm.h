// What all language models have in common.
#pragma once

#include <gradatim/accuracy.h>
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
  // Whether the keys are those of the layer's cache, once these tokens have been written there.
  bool cached = false;
  // In packed rows, the document of each token, as `attention` takes it. It says the same as
  // `mask`, in far less memory.
  Tensor documents;
  // If `cached`, how many tokens the cache has room for.
  std::int64_t capacity = 0;

  // For layers that read `documents`, and so need no mask beside them.
  TokenLayout compact() const {
    return {positions, documents.defined() ? Tensor() : mask, cached, documents, capacity};
  }
  void fields(auto& visit) {
    visit("positions", positions);
    visit("mask", mask);
    visit("cached", cached);
    visit("documents", documents);
    visit("capacity", capacity);
  }
};

// What an attention layer remembers of earlier tokens.
struct KeyValueCache {
  std::int64_t heads = 0;
  std::int64_t head_dim = 0;
  // [batch, heads, capacity, head_dim], or undefined until `CausalLM::resize_cache` makes them.
  Buffer keys, values;
  void fields(auto& visit) {
    visit("heads", heads);
    visit("head_dim", head_dim);
    visit("keys", keys);
    visit("values", values);
  }
};

// What a recurrent layer remembers instead, in a size that does not grow with the text.
struct RecurrentCache {
  // Of one row.
  Shape shape;
  // [batch, shape...], or undefined until `CausalLM::resize_cache` makes it.
  Buffer state;
  void fields(auto& visit) {
    visit("shape", shape);
    visit("state", state);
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
  // For evaluation: the sum of that loss, and how many of its labels are the likeliest token.
  Score score(const Input& tokens, const Tensor& labels, const Tensor& positions = {});

  // Makes room for `decode` to remember `capacity` tokens in each row. What it remembers is kept as
  // far as it fits, unless the batch changes. A capacity of 0 frees the cache.
  void resize_cache(std::int64_t batch, std::int64_t capacity);

  // The logits that `forward` would give for tokens[batch, length] if they came after the first
  // `position` tokens in the cache, where they are then written. The position is an integer tensor
  // of rank 0, so one program serves for all. Since they write state, the layers may not be pure.
  Tensor decode(const Input& tokens, const Tensor& position);

  // A recurrent model cannot go back: each `decode` starts at 0, or where the last one ended.
  bool is_recurrent() { return !recurrent_caches().empty(); }
  // Set if a text of more tokens than this is computed otherwise from its start, as with longrope.
  // `decode` takes the cache's capacity for the text's length.
  virtual std::optional<std::int64_t> short_context() const { return {}; }

 private:
  // tokens[batch, length] to [batch, length, width].
  virtual Tensor hidden_states(const Tensor& tokens) = 0;
  // The same in any layout. A model that does not override it refuses positions.
  virtual Tensor hidden_states_in(const TokenLayout& layout, const Tensor& tokens);
  // The weight[vocabulary, width] that turns hidden states into logits.
  virtual Tensor head() const = 0;
  // Those of all the layers. A model that has none cannot decode.
  virtual std::vector<KeyValueCache*> caches() { return {}; }
  virtual std::vector<RecurrentCache*> recurrent_caches() { return {}; }

  Tensor hidden_states_of_rows(const Tensor& tokens, const Tensor& positions);
};

}  // namespace gradatim::nn
