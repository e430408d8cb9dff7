#include <gmock/gmock.h>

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

ModelConfig read_config(const std::string& type, const std::string& entries) {
  struct File {
    std::string path = testing::TempDir() + std::to_string(os::process_id()) + "-config.json";
    ~File() { std::remove(path.c_str()); }
  } file;
  std::ofstream(file.path) << R"({"model_type": ")" << type << R"(", "head_dim": 4, )" << entries
                           << "}";
  return read_model_config(file.path);
}

std::vector<float> frequencies(const std::string& entries) {
  const auto config = std::get<nn::LlamaConfig>(read_config("llama", entries).architecture);
  return nn::LlamaRotaryEmbedding(config).inv_freq.to_vector<float>();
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
      {"llama", R"("rope_scaling": {"rope_type": "yarn", "factor": 2})", "yarn"},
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
      {"llama", R"("quantization_config": {})", "quantized"},
      {"llama", R"("architectures": ["LlamaForSequenceClassification"])", "SequenceClassification"},
      {"qwen2", R"("use_sliding_window": true)", "sliding-window"},
      {"qwen2", R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
      {"qwen3", R"("use_sliding_window": true)", "sliding-window"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", R"("attn_pdrop": 2)", "attn_pdrop"},
      {"bert", R"("hidden_size": 8)", "bert"},
  };
  for (const auto& c : cases) {
    EXPECT_THAT([&] { read_config(c[0], c[1]); }, ThrowsMessage<Error>(HasSubstr(c[2]))) << c[1];
  }
}

TEST(ModelConfig, AcceptsASlidingWindowThatNoLayerUses) {
  for (const char* entries : {R"("use_sliding_window": false, "sliding_window": 8)",
                              R"("use_sliding_window": true, "sliding_window": null)",
                              R"("use_sliding_window": true, "max_window_layers": 32)"}) {
    EXPECT_TRUE(std::get<nn::LlamaConfig>(read_config("qwen2", entries).architecture).qkv_bias);
  }
}

}  // namespace
}  // namespace gradatim::hub
