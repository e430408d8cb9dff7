// A small model of each family whose layers differ from Llama's. Windows and contexts are short.
#pragma once

#include <gradatim/gradatim.h>
#include <gtest/gtest.h>

#include <memory>

namespace gradatim {

enum class Variant : std::uint8_t { sliding_gemma, longrope_phi, delta_qwen };

inline std::unique_ptr<nn::CausalLM> small_variant(Variant variant) {
  using enum nn::LayerType;
  manual_seed(1);
  nn::TransformerConfig c{.vocab_size = 20,
                          .hidden_size = 16,
                          .intermediate_size = 24,
                          .num_hidden_layers = 2,
                          .num_attention_heads = 4,
                          .num_key_value_heads = 2,
                          .initializer_range = 0.3};
  if (variant == Variant::sliding_gemma) {
    c.sliding_window = 5;
    c.layer_types = {sliding_attention, full_attention};
    return std::make_unique<nn::Gemma3ForCausalLM>(nn::Gemma3Config{c, 4});
  }
  if (variant == Variant::longrope_phi) {
    c.rope_scaling = {.type = nn::RopeScaling::Type::longrope,
                      .factor = 4,
                      .original_max_position_embeddings = 20,
                      .short_factor = {1, 2},
                      .long_factor = {3, 7}};
    return std::make_unique<nn::Phi3ForCausalLM>(nn::Phi3Config{c});
  }
  c.layer_types = {linear_attention, full_attention};
  auto model = std::make_unique<nn::Qwen35ForCausalLM>(nn::Qwen35Config{c, 4, 6, 5, 1, 2});
  // As they start, its heads forget too quickly to show a mistake in the state.
  model->model.layers[0].linear_attn.value().a_log = tensor({-5.0F, -2.0F}, {2});
  return model;
}

inline auto all_variants() {
  return testing::Values(Variant::sliding_gemma, Variant::longrope_phi, Variant::delta_qwen);
}

}  // namespace gradatim
