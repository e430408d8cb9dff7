#pragma once

#include <gradatim/models.h>

namespace gradatim {

// With a few hundred tokens, most of its calls have several parts.
inline nn::LlamaConfig llama_for_threads() {
  return {.vocab_size = 100,
          .hidden_size = 64,
          .intermediate_size = 128,
          .num_hidden_layers = 2,
          .num_attention_heads = 4,
          .num_key_value_heads = 2};
}

}  // namespace gradatim
