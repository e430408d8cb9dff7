#include "hub/model_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/config_keys.h"
#include "hub/section.h"
#include "hub/text_file.h"

namespace gradatim::hub {
namespace {

using nlohmann::json;

// Far beyond any real model.
constexpr std::int64_t kMaxLayers = 1024;

// Up to transformers 4 the base is at the top and the scaling is in rope_scaling. From 5 both are
// in rope_parameters, which may be nested again by the type of layer.
Section rope_section(const Section& file) {
  const bool old_style = !file.section("rope_scaling").object().empty();
  file.ignore({"rope_parameters", "original_max_position_embeddings"});
  Section rope = file.section(old_style ? "rope_scaling" : "rope_parameters");
  if (rope.has("full_attention")) return rope.section("full_attention");
  for (const auto& [key, value] : rope.object().items()) {
    if (value.is_object()) rope.reject(key, "the only supported type of layer is full_attention");
  }
  return rope;
}

void read_rope(const Section& file, std::int64_t max_positions, nn::LlamaConfig& config) {
  const Section rope = rope_section(file);
  config.rope_theta = rope.positive("rope_theta", file.positive("rope_theta", config.rope_theta));
  file.allow_only("partial_rotary_factor", {1});
  rope.allow_only("partial_rotary_factor", {1});
  file.allow_only("rope_interleaved", {false});

  const std::string type_key = rope.has("rope_type") ? "rope_type" : "type";
  rope.allow_only(type_key, {"default", "linear", "llama3"});
  if (!rope.has(type_key) && rope.has("factor")) rope.reject("rope_type", "a factor needs one");
  if (!rope.has(type_key) || rope.at(type_key) == "default") return;

  nn::RopeScaling& scaling = config.rope_scaling;
  scaling = {.type = nn::RopeScaling::Type::linear, .factor = rope.positive("factor")};
  if (rope.at(type_key) == "linear") return;

  scaling.type = nn::RopeScaling::Type::llama3;
  scaling.low_freq_factor = rope.positive("low_freq_factor");
  scaling.high_freq_factor = rope.positive("high_freq_factor");
  if (scaling.high_freq_factor <= scaling.low_freq_factor) {
    rope.reject("high_freq_factor", "must be above low_freq_factor");
  }
  const std::string original = "original_max_position_embeddings";
  scaling.original_max_position_embeddings =
      file.integer(original).value_or(rope.integer(original).value_or(max_positions));
}

void refuse_unknown_rope_keys(const Section& file) {
  const Section rope = rope_section(file);
  // Each type of scaling reads its own among these, and ignores the others.
  rope.ignore({"type", "rope_type", "rope_theta", "partial_rotary_factor", "factor",
               "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"});
  rope.refuse_unread();
}

// `config` and `max_positions` come in holding the architecture's defaults.
ModelConfig read_llama_family(const Section& file, nn::LlamaConfig config,
                              std::int64_t max_positions) {
  auto& c = config;
  file.allow_only("hidden_act", {"silu", "swish"});
  max_positions = file.integer("max_position_embeddings").value_or(max_positions);
  c.vocab_size = file.integer("vocab_size").value_or(c.vocab_size);
  c.hidden_size = file.integer("hidden_size").value_or(c.hidden_size);
  c.intermediate_size = file.integer("intermediate_size").value_or(c.intermediate_size);
  c.num_hidden_layers =
      file.integer("num_hidden_layers", 1, kMaxLayers).value_or(c.num_hidden_layers);
  c.num_attention_heads = file.integer("num_attention_heads").value_or(c.num_attention_heads);
  if (file.object().contains("num_key_value_heads")) {
    c.num_key_value_heads = file.integer("num_key_value_heads");
  }
  if (file.has("head_dim")) c.head_dim = file.integer("head_dim");
  c.tie_word_embeddings = file.flag("tie_word_embeddings", c.tie_word_embeddings);
  c.rms_norm_eps = file.fraction("rms_norm_eps", c.rms_norm_eps);
  c.attention_dropout = file.fraction("attention_dropout", c.attention_dropout);
  c.initializer_range = file.fraction("initializer_range", c.initializer_range);
  // As in PyTorch, a negative index counts from the end.
  if (const auto pad = file.integer("pad_token_id", -c.vocab_size, c.vocab_size - 1)) {
    c.pad_token_id = (*pad + c.vocab_size) % c.vocab_size;
  }
  read_rope(file, max_positions, c);
  const auto is_full = [](const json& type) { return type == "full_attention"; };
  if (file.has("layer_types") && !std::ranges::all_of(file.at("layer_types"), is_full))
    file.reject("layer_types", "the only supported type of layer is full_attention");
  return {c, max_positions};
}

ModelConfig read_llama(const Section& file) {
  file.allow_only("architectures", {json::array({"LlamaForCausalLM"}), json::array({"LlamaModel"}),
                                    json::array({"LLaMAForCausalLM"})});
  const bool bias = file.flag("attention_bias", false);
  return read_llama_family(
      file, {.qkv_bias = bias, .output_bias = bias, .mlp_bias = file.flag("mlp_bias", false)},
      /*max_positions=*/2048);
}

void refuse_sliding_window(const Section& file, std::int64_t layers) {
  file.ignore({"use_sliding_window", "sliding_window", "max_window_layers"});
  if (file.has("layer_types")) return;
  // An absent window has a default size. Only a null turns it off.
  const bool sized = file.has("sliding_window") || !file.object().contains("sliding_window");
  if (file.flag("use_sliding_window", false) && sized &&
      file.integer("max_window_layers", 0).value_or(28) < layers) {
    file.reject("use_sliding_window", "sliding-window attention is not supported");
  }
}

ModelConfig read_qwen2(const Section& file) {
  file.allow_only("architectures",
                  {json::array({"Qwen2ForCausalLM"}), json::array({"Qwen2Model"})});
  file.ignore({"attention_bias"});  // Its biases are fixed.
  ModelConfig config = read_llama_family(file,
                                         {.vocab_size = 151936,
                                          .intermediate_size = 22016,
                                          .num_key_value_heads = 32,
                                          .qkv_bias = true},
                                         /*max_positions=*/32768);
  refuse_sliding_window(file, std::get<nn::LlamaConfig>(config.architecture).num_hidden_layers);
  return config;
}

ModelConfig read_qwen3(const Section& file) {
  file.allow_only("architectures",
                  {json::array({"Qwen3ForCausalLM"}), json::array({"Qwen3Model"})});
  const bool bias = file.flag("attention_bias", false);
  ModelConfig config = read_llama_family(file,
                                         {.vocab_size = 151936,
                                          .intermediate_size = 22016,
                                          .num_key_value_heads = 32,
                                          .head_dim = 128,
                                          .qkv_bias = bias,
                                          .output_bias = bias,
                                          .qk_norm = true},
                                         /*max_positions=*/32768);
  refuse_sliding_window(file, std::get<nn::LlamaConfig>(config.architecture).num_hidden_layers);
  return config;
}

ModelConfig read_gpt2(const Section& file) {
  file.allow_only("architectures", {json::array({"GPT2LMHeadModel"}), json::array({"GPT2Model"})});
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
  return {c, c.n_positions};
}

DType read_stored_dtype(const Section& file) {
  file.ignore({"torch_dtype"});
  const json name = file.object().value(file.has("dtype") ? "dtype" : "torch_dtype", json());
  return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
}

}  // namespace

std::int64_t ModelConfig::vocab_size() const {
  return std::visit([](const auto& config) { return config.vocab_size; }, architecture);
}

void ModelConfig::set_dropout(double p) {
  if (auto* llama = std::get_if<nn::LlamaConfig>(&architecture)) {
    llama->attention_dropout = p;
  } else {
    auto& gpt2 = std::get<nn::GPT2Config>(architecture);
    gpt2.embd_pdrop = gpt2.attn_pdrop = gpt2.resid_pdrop = p;
  }
}

ModelConfig read_model_config(const std::filesystem::path& path, UnknownKeys unknown_keys) {
  const json contents = read_json(path);
  const Section file(contents, path.string() + ": ");
  const json type = file.has("model_type") ? file.at("model_type") : json();
  const auto read = type == "llama"   ? read_llama
                    : type == "qwen2" ? read_qwen2
                    : type == "qwen3" ? read_qwen3
                    : type == "gpt2"  ? read_gpt2
                                      : nullptr;
  if (read == nullptr) {
    file.reject("model_type", "the supported architectures are llama, qwen2, qwen3 and gpt2");
  }
  ModelConfig config = read(file);
  config.stored_dtype = read_stored_dtype(file);
  if (unknown_keys == UnknownKeys::ignore) return config;
  refuse_unknown_keys(file);
  refuse_unknown_rope_keys(file);
  return config;
}

std::optional<std::string> named_weights_file(const Repository& repository) {
  const SettingsFile file(repository, "config.json");
  const std::string key = "transformers_weights";
  if (!file->has(key)) return std::nullopt;
  std::string name = file->at(key).is_string() ? file->at(key).get<std::string>() : "";
  if (!name.ends_with(".safetensors") && !name.ends_with(".safetensors.index.json"))
    file->reject(key, "must name a .safetensors file or a .safetensors.index.json");
  return name;
}

std::unique_ptr<nn::CausalLM> make_model(const ModelConfig& config) {
  if (const auto* llama = std::get_if<nn::LlamaConfig>(&config.architecture)) {
    return std::make_unique<nn::LlamaForCausalLM>(*llama);
  }
  return std::make_unique<nn::GPT2LMHeadModel>(std::get<nn::GPT2Config>(config.architecture));
}

}  // namespace gradatim::hub
