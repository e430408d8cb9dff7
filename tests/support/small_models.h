// Language models that compile in a moment, with weights large enough to show a mistake.
#pragma once

#include <gradatim/gradatim.h>

#include <memory>

namespace gradatim {

enum class Family : std::uint8_t { llama, gpt2 };

inline std::unique_ptr<nn::CausalLM> small_model(Family family, bool scan_layers = false) {
  manual_seed(1);
  if (family == Family::llama) {
    return std::make_unique<nn::LlamaForCausalLM>(nn::LlamaConfig{.vocab_size = 20,
                                                                  .hidden_size = 16,
                                                                  .intermediate_size = 24,
                                                                  .num_hidden_layers = 2,
                                                                  .num_attention_heads = 4,
                                                                  .num_key_value_heads = 2,
                                                                  .tie_word_embeddings = true,
                                                                  .initializer_range = 0.3,
                                                                  .scan_layers = scan_layers});
  }
  return std::make_unique<nn::GPT2LMHeadModel>(nn::GPT2Config{.vocab_size = 20,
                                                              .n_positions = 16,
                                                              .n_embd = 16,
                                                              .n_layer = 2,
                                                              .n_head = 2,
                                                              .embd_pdrop = 0,
                                                              .attn_pdrop = 0,
                                                              .resid_pdrop = 0,
                                                              .initializer_range = 0.3,
                                                              .scan_layers = scan_layers});
}

inline std::string layer_class(Family family) {
  return family == Family::llama ? "LlamaDecoderLayer" : "GPT2Block";
}

// A batch of one row.
inline Tensor row(const std::vector<std::int64_t>& ids) {
  return tensor(ids, {1, std::ssize(ids)});
}

// The loss, and then every element of every gradient.
inline std::vector<double> loss_and_gradients(nn::CausalLM& model,
                                              const std::function<Tensor()>& loss_of) {
  return compile([&] {
           const Tensor loss = loss_of();
           std::vector<Tensor> parts{reshape(loss, {1})};
           for (const Gradient& part : grad(loss, model))
             parts.push_back(reshape(part.value, {-1}));
           return concat(parts, 0);
         })()
      .to_vector<double>();
}

}  // namespace gradatim
