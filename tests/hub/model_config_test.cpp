#include <gmock/gmock.h>
#include <gradatim/models.h>

#include <filesystem>
#include <fstream>

#include "base/os.h"
#include "hub/model_config.h"

namespace gradatim::hub {
namespace {

using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::ThrowsMessage;

ModelConfig read_config(const std::string& type, const std::string& entries,
                        UnknownKeys unknown_keys = UnknownKeys::refuse) {
  struct File {
    std::string path = testing::TempDir() + std::to_string(os::process_id()) + "-config.json";
    ~File() { std::remove(path.c_str()); }
  } file;
  std::ofstream(file.path) << R"({"model_type": ")" << type << R"(", )" << entries << "}";
  return read_model_config(file.path, unknown_keys);
}

nn::LlamaModel llama_of(const std::string& type, const std::string& entries) {
  return std::move(dynamic_cast<nn::LlamaForCausalLM&>(*read_config(type, entries).make({})).model);
}

std::vector<float> frequencies(const std::string& entries) {
  return llama_of("llama", R"("head_dim": 4, "num_hidden_layers": 1, )" + entries)
      .rotary_emb.inv_freq.to_vector<float>();
}

TEST(ModelConfig, FindsTheRopeBaseWhereverItIs) {
  for (const char* entries : {
           R"("rope_theta": 1000000, "rope_scaling": null)",
           R"("rope_parameters": {"rope_theta": 1e6})",
           R"("rope_parameters": {"rope_theta": 1e6, "rope_type": "default"}, "rope_theta": 5)",
           R"("rope_parameters": {"full_attention": {"rope_theta": 1e6}})",
       }) {
    EXPECT_THAT(frequencies(entries), ElementsAre(1, FloatEq(0.001F))) << entries;
  }
}

TEST(ModelConfig, AResumedRunPassesOverUnknownRopeKeys) {
  const std::string entries = R"("rope_parameters": {"finetuned": true})";
  EXPECT_THAT([&] { read_config("llama", entries); }, ThrowsMessage<Error>(HasSubstr("finetuned")));
  EXPECT_NO_THROW(read_config("llama", entries, UnknownKeys::ignore));
}

TEST(ModelConfig, ScalesRopeInBothSpellings) {
  for (const char* entries : {
           R"("rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 4})",
           R"("rope_parameters": {"rope_theta": 100, "rope_type": "linear", "factor": 4})",
       }) {
    EXPECT_THAT(frequencies(entries), ElementsAre(0.25, FloatEq(0.025F))) << entries;
  }
}

TEST(ModelConfig, RefusesByNameWhatItCannotHonour) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"llama", R"("rope_parameters": {"sliding_attention": {"rope_theta": 1e6}})",
       "sliding_attention"},
      {"llama", R"("rope_scaling": {"rope_type": "yarn", "llama_4_scaling_beta": 0.1})",
       "llama_4_scaling_beta"},
      {"phi3", R"("rope_scaling": {"type": "longrope", "long_factor": [1]})",
       "short_factor is missing"},
      {"phi3", R"("auto_map": {"AutoModelForCausalLM": "own.Model"})", "own Python code"},
      {"phi3", R"("lm_head_bias": true)", "lm_head_bias"},
      {"gemma3_text", R"("final_logit_softcapping": 30.0)", "final_logit_softcapping"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("sliding_window": null)", "layer 0 slides"},
      {"gemma3", R"("text_config": {"hidden_size": 0})", "text_config.hidden_size"},
      {"mistral3", R"("text_config": {"model_type": "ministral3"})", "ministral3"},
      {"smollm3", R"("no_rope_layers": [1, 0])", "for each layer"},
      {"qwen3_5_text", R"("attn_output_gate": false)", "attn_output_gate"},
      {"qwen3_5_text", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])",
       "layer 0"},
      {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic"},
      {"llama", R"("rope_scaling": {"factor": 2})", "rope_scaling.rope_type is missing"},
      {"llama", R"("rope_scaling": {"rope_type": "llama3", "factor": 2})",
       "low_freq_factor is missing"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("hidden_act": "gelu")", "hidden_act"},
      {"llama", R"("hidden_size": "64")", "hidden_size"},
      {"llama", R"("vocab_size": 0)", "vocab_size"},
      {"llama", R"("num_hidden_layers": 18446744073709551615)", "num_hidden_layers"},
      {"llama", R"("pad_token_id": 32000)", "pad_token_id"},
      {"llama", R"("architectures": ["LlamaForSequenceClassification"])", "SequenceClassification"},
      {"qwen2", R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", R"("attn_pdrop": 2)", "attn_pdrop"},
      {"llama", R"("is_causal": false)", "is_causal"},
      {"gpt2", R"("is_causal": false)", "is_causal"},
      {"qwen2", R"("auto_map": {"AutoModelForCausalLM": "own.Model"})", "own Python code"},
      {"qwen3", R"("per_layer_config": {"0": {"rms_norm_eps": 0.1}})", "per_layer_config"},
      {"llama", R"("sliding_window": 8)", "sliding_window"},
      {"llama", R"("layer_types": ["sliding_attention"])", "layer_types"},
      {"qwen3", R"("mlp_bias": true)", "mlp_bias"},
      {"llama", R"("is_encoder_decoder": true)", "is_encoder_decoder"},
      {"llama", R"("logit_scale": 0.5)", "logit_scale is 0.5, but Gradatim does not know"},
      {"llama", R"("use_rope": false)", "use_rope"},
      {"qwen2", R"("rope_scaling": {"type": "default", "mrope_section": [1]})", "mrope_section"},
      {"gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads"},
      {"bert", R"("hidden_size": 8)", "bert"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT([&] { read_config(c[0], c[1]); }, ThrowsMessage<Error>(HasSubstr(c[2]))) << c[1];
  }
}

TEST(ModelConfig, AcceptsTheHarmlessKeysOfPublishedModels) {
  const std::string common = R"(, "vocab_size": 7, "_name_or_path": "a/b", "use_cache": true,
      "torch_dtype": "bfloat16", "dtype": "bfloat16", "transformers_version": "4.42.3",
      "bos_token_id": 1, "eos_token_id": [2, 3], "pad_token_id": 2, "unsloth_fixed": true,
      "unsloth_version": "2025.3.9", "model_name": "a/b", "_attn_implementation_autoset": true,
      "is_causal": true, "auto_map": {}, "a_future_setting": null)";
  const std::vector<std::array<std::string, 2>> cases = {
      {"llama", R"("is_llama_config": true, "pretraining_tp": 1, "rope_interleaved": false,
          "transformers.js_config": {"kv_cache_dtype": {"fp16": "float16"}})"},
      {"llama", R"("attention_bias": true, "mlp_bias": false, "rope_scaling": {"factor": 32.0,
          "high_freq_factor": 4.0, "low_freq_factor": 1.0, "rope_type": "llama3",
          "original_max_position_embeddings": 8192})"},
      {"qwen2", R"("max_window_layers": 24, "sliding_window": 32768, "use_mrope": false,
          "use_sliding_window": false, "layer_types": ["full_attention"])"},
      {"qwen3", R"("attention_bias": false, "max_window_layers": 28, "sliding_window": null,
          "use_sliding_window": false, "rope_scaling": null)"},
      {"phi3", R"("attention_bias": false, "embd_pdrop": 0.0, "full_attn_mod": 1,
          "interpolate_factor": 1, "lm_head_bias": false, "mlp_bias": false, "sliding_window": 262144,
          "original_max_position_embeddings": 4096, "partial_rotary_factor": 0.75,
          "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM", "AutoTokenizer": "a/b"},
          "rope_scaling": {"type": "su", "short_factor": [1.0], "long_factor": [2.0]})"},
      {"gemma3_text", R"("_sliding_window_pattern": 6, "attn_logit_softcapping": null,
          "cache_implementation": "hybrid", "rope_local_base_freq": 10000, "rope_scaling": null,
          "use_bidirectional_attention": false)"},
      {"smollm3", R"("max_window_layers": 28, "pretraining_tp": 2, "use_sliding_window": false)"},
      {"qwen3_5_text", R"("attn_output_gate": true, "full_attention_interval": 4,
          "mamba_ssm_dtype": "float32", "mlp_only_layers": [], "mtp_num_hidden_layers": 1,
          "mtp_use_dedicated_embeddings": false, "rope_parameters": {"mrope_interleaved": true,
          "mrope_section": [11, 11, 10], "rope_type": "default", "partial_rotary_factor": 0.25})"},
      {"gpt2", R"("_num_labels": 1, "id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0},
          "n_ctx": 1024, "n_special": 0, "predict_special_tokens": true, "output_past": true,
          "summary_first_dropout": 0.1, "summary_type": "cls_index", "do_sample": true,
          "task_specific_params": {"text-generation": {"max_length": 50}}, "max_length": 50,
          "reorder_and_upcast_attn": false, "n_embd": 12, "hidden_size": 24)"},
  };
  for (const auto& [type, entries] : cases) {
    EXPECT_EQ(read_config(type, entries + common).vocab_size, 7) << entries;
  }
}

TEST(ModelConfig, GivesAWindowOnlyToTheLayersThatSlide) {
  const auto windows = [](const std::string& type, const std::string& entries) {
    std::vector<std::int64_t> all;
    for (const auto& layer : llama_of(type, R"("num_hidden_layers": 2, )" + entries).layers)
      all.push_back(layer.self_attn.attn.options.window.value_or(0));
    return all;
  };
  for (const char* entries :
       {R"("use_sliding_window": false, "sliding_window": 8, "max_window_layers": 0)",
        R"("use_sliding_window": true, "sliding_window": null, "max_window_layers": 0)",
        R"("use_sliding_window": true, "max_window_layers": 2)"}) {
    EXPECT_THAT(windows("qwen2", entries), ElementsAre(0, 0));
  }
  EXPECT_THAT(windows("qwen3", R"("use_sliding_window": true, "max_window_layers": 1)"),
              ElementsAre(0, 4096));
  EXPECT_THAT(windows("mistral", R"("vocab_size": 7)"), ElementsAre(4096, 4096));
  EXPECT_THAT(windows("mistral", R"("sliding_window": null)"), ElementsAre(0, 0));
}

TEST(ModelConfig, YarnLengthensTheContext) {
  const std::string yarn = R"("max_position_embeddings": 32768, "rope_scaling": {"type": "yarn",
      "factor": 4.0, "original_max_position_embeddings": 32768})";
  EXPECT_EQ(read_config("qwen3", yarn).max_positions, 131072);
}

}  // namespace
}  // namespace gradatim::hub
