#pragma once

#include <gradatim/compile.h>
#include <gradatim/models/causal_lm.h>
#include <gradatim/tokenizer.h>

#include <span>

namespace gradatim::generate {

// Incremental decoding with a key-value cache and two programs: one for a single token, and one to
// prefill a chunk of a prompt. The cache doubles when it is full, and only then do they recompile.
class Decoder {
 public:
  // `threads` is as in CompileOptions.
  Decoder(nn::CausalLM& model, std::int64_t max_positions, Device device = {}, int threads = 0);

  // The logits of the token that follows `text`, which has from 1 to max_positions tokens. A prefix
  // shared with the previous text is not computed again; in a recurrent model, only if it is
  // the whole of that text.
  std::vector<float> logits_after(std::span<const hub::TokenId> text);

  int compilations() const { return step_.report().compilations + prefill_.report().compilations; }

 private:
  void make_room(std::int64_t tokens);
  // Caches text[start, start + a chunk), or as much of that as there is.
  void prefill(std::span<const hub::TokenId> text, std::int64_t start);
  std::int64_t chunk() const;

  nn::CausalLM& model_;
  std::int64_t max_positions_;
  bool is_recurrent_;
  std::int64_t capacity_ = 0;
  std::vector<hub::TokenId> cached_;
  Step<std::function<Tensor(const Tensor&, const Tensor&)>> step_;
  Step<std::function<void(const Tensor&, const Tensor&)>> prefill_;
};

}  // namespace gradatim::generate
