#include "recording.h"

#include <fmt/format.h>
#include <gradatim/gradatim.h>

#include "timing.h"

namespace gradatim::bench {
namespace {

constexpr int kSamples = 31;

struct Times {
  double first;
  double steady;
};

// The layers of `llama-tiny`. `prepare` records, hashes and finds the program, and runs nothing.
Times time_prepare(int layers, const std::vector<std::string>& pure, bool updates,
                   bool record_once = false) {
  nn::LlamaForCausalLM model({.vocab_size = 256,
                              .hidden_size = 128,
                              .intermediate_size = 384,
                              .num_hidden_layers = layers,
                              .num_attention_heads = 4,
                              .num_key_value_heads = 2});
  nn::mark_pure_modules(model, pure);
  AdamW optimizer(model);
  auto step = compile(
      [&](const Tensor& tokens) {
        std::vector<Tensor> results = {model.loss(tokens, tokens)};
        const Gradients gradients = grad(results[0], model);
        if (updates) {
          optimizer.update(gradients);
        } else {
          for (const Gradient& gradient : gradients) results.push_back(gradient.value);
        }
        return results;
      },
      {.record_once = record_once});
  const Tensor tokens = zeros({8, 128}, DType::i64);
  const std::vector<double> seconds = time_calls(1 + kSamples, [&] { step.prepare(tokens); });
  return {seconds.front(), median({seconds.begin() + 1, seconds.end()})};
}

}  // namespace

void report_recording(int layers) {
  const std::vector<std::string> layer = {"LlamaDecoderLayer"};
  // First, while the kernel cache is cold.
  const Times pure = time_prepare(layers, layer, /*updates=*/true);
  const auto steady = [&](const std::vector<std::string>& marked) {
    return fmt::format(R"({{"gradients_s": {:.7f}, "step_s": {:.7f}}})",
                       time_prepare(layers, marked, /*updates=*/false).steady,
                       time_prepare(layers, marked, /*updates=*/true).steady);
  };
  fmt::println(R"({{"layers": {}, "cold_s": {:.4f}, "record_once_s": {:.7f}, "marked": {{)"
               R"("[]": {}, "[LlamaMLP,Linear]": {}, "[LlamaDecoderLayer]": {}}}}})",
               layers, pure.first,
               time_prepare(layers, layer, /*updates=*/true, /*record_once=*/true).steady,
               steady({}), steady({"LlamaMLP", "Linear"}), steady(layer));
}

}  // namespace gradatim::bench
