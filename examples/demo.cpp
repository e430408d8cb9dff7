// Trains a small Llama on the bytes of a short story, then has it tell the story back.
#include <gradatim/gradatim.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <numbers>
#include <random>

using namespace gradatim;

namespace {

constexpr std::string_view kStory = R"(The keeper of the lighthouse counted the stairs each night.
There were two hundred and twelve, and she took them one at a time, because
the oil was heavy and the rail was cold. At the top she trimmed the wick,
wiped the salt from the glass, and looked out over the water for the boats.

One autumn a boy came over from the village to learn the work. He ran at the
stairs three at a time, spilled half the oil, and sat down on the ninetieth
step with no breath left. The keeper passed him without a word. When he
reached the top, the lamp was lit and she was eating an apple.

"How do you climb so fast?" he asked.
"I do not," she said. "I only never have to go back down."

That winter a fog lay on the sea for nine days. A fishing boat had lost its
mast beyond the point, and the men could see neither the light nor the land.
So they dropped a line to feel the bottom, rowed a little way toward the
shallower water, and dropped the line again. They did not know where the
harbour was. They only knew, at each stroke, which way was a little better
than the last. By morning the keel touched sand.

The boy wrote all this in the log, and under it he wrote what he had learned:
look at the slope, take a small step, and look again. In the spring he carried
the oil himself. There were two hundred and twelve stairs, and he took them
one at a time.
)";

constexpr std::int64_t kBatch = 8;
constexpr std::int64_t kLength = 128;
constexpr int kSteps = 300;
constexpr int kWarmup = 20;

// Rows of bytes from random places in the story.
Tensor random_batch(std::mt19937& generator) {
  std::vector<std::int64_t> bytes;
  for (int row = 0; row < kBatch; ++row) {
    const std::string_view text =
        kStory.substr(generator() % (kStory.size() - kLength + 1), kLength);
    bytes.insert(bytes.end(), text.begin(), text.end());
  }
  return tensor(bytes, {kBatch, kLength});
}

double learning_rate(int step) {
  const double rise = std::min(1.0, static_cast<double>(step) / kWarmup);
  return 3e-3 * rise * (1 + std::cos(std::numbers::pi * step / kSteps)) / 2;
}

void train(nn::CausalLM& model) {
  AdamW optimizer(model, {.decay_vectors = false, .clip = 1});
  // The forward pass, the gradients and the update become one native program.
  auto step = compile([&](const Tensor& bytes) {
    Tensor loss = model.loss(bytes, bytes);
    optimizer.update(grad(loss, model));
    return loss;
  });

  std::mt19937 generator(0);
  step.prepare(random_batch(generator));
  std::cout << step.report() << '\n' << std::fixed;

  const auto start = std::chrono::steady_clock::now();
  for (int i = 1; i <= kSteps; ++i) {
    optimizer.set_lr(learning_rate(i));
    const auto loss = step(random_batch(generator)).item<float>();
    if (i > 1 && i % 25 != 0) continue;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::cout << "step " << std::setw(3) << i << "  loss " << std::setprecision(3) << loss << "  "
              << std::setprecision(1) << std::setw(4) << elapsed.count() << " s\n"
              << std::flush;
  }
}

// Appends the likeliest next byte to `text`, again and again.
std::string continue_text(nn::CausalLM& model, std::string text, std::size_t size) {
  model.eval();
  // The window has one length and the position is a tensor, so this compiles only once.
  auto predict = compile([&](const Tensor& window, const Tensor& position) {
    return argmax(take(model.forward(window), position, /*axis=*/1), -1);
  });
  while (text.size() < size) {
    const std::int64_t used = std::min<std::int64_t>(std::ssize(text), kLength - 1);
    std::vector<std::int64_t> window(text.end() - used, text.end());
    window.resize(kLength);
    text += static_cast<char>(predict(tensor(window, {1, kLength}), scalar(used - 1)).item<int>());
  }
  return text;
}

}  // namespace

int main() try {
  nn::LlamaForCausalLM model({.vocab_size = 256,
                              .hidden_size = 128,
                              .intermediate_size = 384,
                              .num_hidden_layers = 4,
                              .num_attention_heads = 4,
                              .num_key_value_heads = 2,
                              .tie_word_embeddings = true});
  std::cout << "Training a 4-layer Llama on a story of " << kStory.size() << " bytes.\n\n";
  train(model);

  const std::string prompt = "One autumn a boy";
  std::cout << "\nGiven \"" << prompt << "\", it recalls:\n\n"
            << continue_text(model, prompt, 280) << "...\n";
} catch (const std::exception& error) {
  std::cerr << "gradatim-demo: " << error.what() << '\n';
  return 1;
}
