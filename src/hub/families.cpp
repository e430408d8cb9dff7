#include "hub/families.h"

#include <gradatim/models.h>

#include <array>

#include "hub/transformer_config.h"

namespace gradatim::hub {
namespace {

using nn::LayerType;

// `dropouts` point to the settings that Choices::dropout overrides.
template <class Model, class Config>
ModelConfig described(const Config& config, std::int64_t max_positions, auto... dropouts) {
  const auto make = [=](const ModelConfig::Choices& choices) -> std::unique_ptr<nn::CausalLM> {
    Config chosen = config;
    chosen.scan_layers = choices.scan_layers;
    if (choices.dropout) ((chosen.*dropouts = *choices.dropout), ...);
    return std::make_unique<Model>(chosen);
  };
  ModelConfig result{.make = make, .vocab_size = config.vocab_size, .max_positions = max_positions};
  if constexpr (std::derived_from<Config, nn::TransformerConfig>) {
    result.sizes = {{"vocab_size", config.vocab_size},
                    {"hidden_size", config.hidden_size},
                    {"intermediate_size", config.intermediate_size},
                    {"num_hidden_layers", config.num_hidden_layers},
                    {"num_attention_heads", config.num_attention_heads},
                    {"num_key_value_heads", config.key_value_heads()},
                    {"head_dim", config.head_width()},
                    {"rms_norm_eps", config.rms_norm_eps},
                    {"max_position_embeddings", max_positions}};
  }
  return result;
}

constexpr auto kAttentionDropout = &nn::TransformerConfig::attention_dropout;

bool never(std::int64_t /*layer*/) { return false; }

// For the families that transformers always rotates whole.
std::int64_t read_whole_rope(const Section& file, std::int64_t positions,
                             nn::TransformerConfig& c) {
  file.allow_only("partial_rotary_factor", {1});
  rope_section(file).allow_only("partial_rotary_factor", {1});
  return read_rope(file, positions, c);
}

void read_silu_sizes(const Section& file, nn::TransformerConfig& c) {
  file.allow_only("hidden_act", {"silu", "swish"});
  read_sizes(file, c);
}

void read_attention_bias(const Section& file, nn::TransformerConfig& c) {
  c.qkv_bias = c.output_bias = file.flag("attention_bias", false);
}

ModelConfig as_llama(const Section& file, nn::LlamaConfig c, std::int64_t usual_positions) {
  const std::int64_t positions = read_whole_rope(file, usual_positions, c);
  return described<nn::LlamaForCausalLM>(c, positions, kAttentionDropout);
}

ModelConfig read_llama(const Section& file) {
  nn::LlamaConfig c{.mlp_bias = file.flag("mlp_bias", false)};
  read_silu_sizes(file, c);
  read_attention_bias(file, c);
  read_layer_types(file, LayerType::full_attention, never, c);
  return as_llama(file, c, 2048);
}

ModelConfig read_mistral(const Section& file) {
  nn::LlamaConfig c{.intermediate_size = 14336, .num_key_value_heads = 8};
  read_silu_sizes(file, c);
  c.sliding_window = read_window(file, 4096);
  read_layer_types(
      file, LayerType::sliding_attention, [&](auto) { return c.sliding_window.has_value(); }, c);
  return as_llama(file, c, 131072);
}

ModelConfig read_smollm3(const Section& file) {
  nn::LlamaConfig c{.vocab_size = 128256,
                    .hidden_size = 2048,
                    .num_hidden_layers = 36,
                    .num_attention_heads = 16,
                    .num_key_value_heads = 4,
                    .tie_word_embeddings = true,
                    .rope_theta = 2e6,
                    .mlp_bias = file.flag("mlp_bias", false)};
  if (!file.object().contains("pad_token_id")) c.pad_token_id = 128004;
  read_silu_sizes(file, c);
  read_attention_bias(file, c);
  file.ignore({"max_window_layers"});
  // Despite its name, the list has a 1 for each layer that does rotate.
  const std::string key = "no_rope_layers";
  const auto is_bit = [](const nlohmann::json& x) { return x == 0 || x == 1; };
  if (file.has(key) &&
      (!file.at(key).is_array() || std::ssize(file.at(key)) < c.num_hidden_layers ||
       !std::ranges::all_of(file.at(key), is_bit)))
    file.reject(key, "must have a 0 or a 1 for each layer");
  const std::int64_t interval = file.integer("no_rope_layer_interval").value_or(4);
  const auto lacks_rope = [&](std::int64_t i) {
    return file.has(key) ? file.at(key)[i] == 0 : (i + 1) % interval == 0;
  };
  for (std::int64_t i = 0; i < c.num_hidden_layers; ++i) {
    if (lacks_rope(i)) c.layers_without_rope.push_back(i);
  }
  c.sliding_window = read_window(file, {});
  const bool slides = file.flag("use_sliding_window", false) && c.sliding_window;
  read_layer_types(
      file, LayerType::sliding_attention, [&](auto i) { return slides && lacks_rope(i); }, c);
  return as_llama(file, c, 32768);
}

ModelConfig read_qwen(const Section& file, nn::LlamaConfig c) {
  c.vocab_size = 151936;
  c.intermediate_size = 22016;
  c.num_key_value_heads = 32;
  read_silu_sizes(file, c);
  file.ignore({"sliding_window", "max_window_layers"});
  if (file.flag("use_sliding_window", false)) c.sliding_window = read_window(file, 4096);
  const auto slides = [&](std::int64_t i) {
    return c.sliding_window && i >= file.integer("max_window_layers", 0).value_or(28);
  };
  read_layer_types(file, LayerType::sliding_attention, slides, c);
  return as_llama(file, c, 32768);
}

ModelConfig read_qwen2(const Section& file) {
  file.ignore({"attention_bias"});  // Its biases are fixed.
  return read_qwen(file, {.qkv_bias = true});
}

ModelConfig read_qwen3(const Section& file) {
  nn::LlamaConfig c{.head_dim = 128, .qk_norm = true};
  read_attention_bias(file, c);
  return read_qwen(file, c);
}

ModelConfig read_qwen3_5(const Section& file) {
  using Config = nn::Qwen35Config;
  Config c{{.vocab_size = 248320,
            .intermediate_size = 12288,
            .num_attention_heads = 16,
            .num_key_value_heads = 4,
            .head_dim = 256,
            .partial_rotary_factor = 0.25}};
  read_silu_sizes(file, c);
  read_attention_bias(file, c);
  for (const auto& [key, size] :
       {std::pair{"linear_conv_kernel_dim", &Config::linear_conv_kernel_dim},
        {"linear_key_head_dim", &Config::linear_key_head_dim},
        {"linear_value_head_dim", &Config::linear_value_head_dim},
        {"linear_num_key_heads", &Config::linear_num_key_heads},
        {"linear_num_value_heads", &Config::linear_num_value_heads}}) {
    c.*size = file.integer(key).value_or(c.*size);
  }
  file.allow_only("attn_output_gate", {true});
  file.allow_only("output_gate_type", {"silu", "swish"});
  // Text has one position for all the sections of the rope, and the extra head only drafts tokens.
  rope_section(file).ignore({"mrope_section", "mrope_interleaved"});
  file.ignore({"mamba_ssm_dtype", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"});
  const std::int64_t interval = file.integer("full_attention_interval").value_or(4);
  read_layer_types(
      file, LayerType::linear_attention, [&](auto i) { return (i + 1) % interval != 0; }, c);
  const std::int64_t positions = read_rope(file, 32768, c);
  return described<nn::Qwen35ForCausalLM>(c, positions, kAttentionDropout);
}

ModelConfig read_gemma3(const Section& file) {
  nn::Gemma3Config c{{.vocab_size = 262208,
                      .hidden_size = 2304,
                      .intermediate_size = 9216,
                      .num_hidden_layers = 26,
                      .num_attention_heads = 8,
                      .num_key_value_heads = 4,
                      .head_dim = 256,
                      .tie_word_embeddings = true,
                      .rope_theta = 1e6}};
  if (!file.object().contains("pad_token_id")) c.pad_token_id = 0;
  read_sizes(file, c);
  read_attention_bias(file, c);
  file.allow_only("hidden_activation", {"gelu_pytorch_tanh"});
  file.allow_only("use_bidirectional_attention", {false});
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"})
    file.allow_only(key, {nullptr});
  c.query_pre_attn_scalar = file.positive("query_pre_attn_scalar", c.query_pre_attn_scalar);
  c.sliding_window = read_window(file, 4096);
  const std::int64_t pattern = file.integer("sliding_window_pattern").value_or(6);
  read_layer_types(
      file, LayerType::sliding_attention, [&](auto i) { return (i + 1) % pattern != 0; }, c);

  const Section both = file.section("rope_parameters");
  if (file.is_set("rope_scaling") && !both.object().empty())
    file.reject("rope_scaling", "it belongs in rope_parameters.full_attention");
  const Section local = both.section("sliding_attention");
  const std::int64_t positions = read_whole_rope(file, 131072, c);
  local.allow_only("partial_rotary_factor", {1});
  c.local_rope_theta =
      local.positive("rope_theta", file.positive("rope_local_base_freq", c.local_rope_theta));
  c.local_rope_scaling = read_rope_scaling(file, local, positions);
  local.refuse_unread();
  return described<nn::Gemma3ForCausalLM>(c, positions, kAttentionDropout);
}

ModelConfig read_phi3(const Section& file) {
  nn::Phi3Config c{
      {.vocab_size = 32064, .hidden_size = 3072, .intermediate_size = 8192, .rms_norm_eps = 1e-5}};
  if (!file.object().contains("pad_token_id")) c.pad_token_id = 32000;
  read_silu_sizes(file, c);
  c.resid_pdrop = file.fraction("resid_pdrop", c.resid_pdrop);
  c.sliding_window = read_window(file, {});
  // transformers has a place for embd_pdrop, and does not apply it.
  file.ignore({"embd_pdrop"});
  file.allow_only("full_attn_mod", {1});
  file.allow_only("interpolate_factor", {1});
  // The published models bring a copy of transformers' code, which it passes over too.
  if (file.object().contains("auto_map") && !file.object().at("auto_map").empty()) {
    const Section code = file.section("auto_map");
    const std::string key = "AutoModelForCausalLM";
    if (code.has(key) && !code.at(key).dump().ends_with("modeling_phi3.Phi3ForCausalLM\""))
      code.reject(key, "Gradatim cannot run a model's own Python code");
  }
  const std::int64_t positions = read_rope(file, 4096, c);
  // The top level has the say, even by its default.
  const std::string original = "original_max_position_embeddings";
  if (c.rope_scaling.type == nn::RopeScaling::Type::longrope && !file.has(original) &&
      c.rope_scaling.original_max_position_embeddings != 4096)
    file.reject(original, "a Phi-3 with longrope needs it");
  return described<nn::Phi3ForCausalLM>(c, positions, kAttentionDropout,
                                        &nn::Phi3Config::resid_pdrop);
}

ModelConfig read_gpt2(const Section& file) {
  file.allow_only("activation_function", {"gelu_new", "gelu_pytorch_tanh", "gelu_fast"});
  file.allow_only("scale_attn_weights", {true});
  file.allow_only("scale_attn_by_inverse_layer_idx", {false});
  file.allow_only("add_cross_attention", {false});
  // Four sizes also go by the names that other architectures give them, and those names win.
  const auto size = [&](const char* key, const char* alias,
                        std::int64_t high = Section::kMaxExtent) {
    file.ignore({key});
    return file.integer(file.has(alias) ? alias : key, 1, high);
  };
  nn::GPT2Config c;
  c.vocab_size = file.integer("vocab_size").value_or(c.vocab_size);
  c.n_positions = size("n_positions", "max_position_embeddings").value_or(c.n_positions);
  c.n_embd = size("n_embd", "hidden_size").value_or(c.n_embd);
  c.n_layer = size("n_layer", "num_hidden_layers", kMaxLayers).value_or(c.n_layer);
  c.n_head = size("n_head", "num_attention_heads").value_or(c.n_head);
  c.n_inner = file.integer("n_inner");
  c.tie_word_embeddings = file.flag("tie_word_embeddings", c.tie_word_embeddings);
  c.layer_norm_epsilon = file.fraction("layer_norm_epsilon", c.layer_norm_epsilon);
  c.embd_pdrop = file.fraction("embd_pdrop", c.embd_pdrop);
  c.attn_pdrop = file.fraction("attn_pdrop", c.attn_pdrop);
  c.resid_pdrop = file.fraction("resid_pdrop", c.resid_pdrop);
  c.initializer_range = file.fraction("initializer_range", c.initializer_range);
  return described<nn::GPT2LMHeadModel>(c, c.n_positions, &nn::GPT2Config::embd_pdrop,
                                        &nn::GPT2Config::attn_pdrop, &nn::GPT2Config::resid_pdrop);
}

constexpr auto kFamilies = std::to_array<ModelFamily>({
    {"gemma3_text", "Gemma3ForCausalLM", "Gemma3TextModel", read_gemma3},
    {"gpt2", "GPT2LMHeadModel", "GPT2Model", read_gpt2},
    {"llama", "LlamaForCausalLM", "LlamaModel", read_llama, "LLaMAForCausalLM"},
    {"ministral", "MinistralForCausalLM", "MinistralModel", read_mistral, "MistralForCausalLM"},
    {"mistral", "MistralForCausalLM", "MistralModel", read_mistral},
    {"phi3", "Phi3ForCausalLM", "Phi3Model", read_phi3},
    {"qwen2", "Qwen2ForCausalLM", "Qwen2Model", read_qwen2},
    {"qwen3", "Qwen3ForCausalLM", "Qwen3Model", read_qwen3},
    {"qwen3_5_text", "Qwen3_5ForCausalLM", "Qwen3_5TextModel", read_qwen3_5},
    {"smollm3", "SmolLM3ForCausalLM", "SmolLM3Model", read_smollm3},
});

}  // namespace

std::span<const ModelFamily> model_families() { return kFamilies; }

}  // namespace gradatim::hub
