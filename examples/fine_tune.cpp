// Teaches a pretrained chat model to turn a player's words into a game's commands, with LoRA, and
// then samples from it. The first run downloads the model, which is 257 MiB.
//
//   gradatim-fine-tune [FOLDER to save the adapter in]
#include <gradatim/gradatim.h>
#include <gradatim/hub.h>

#include <iostream>
#include <random>

using namespace gradatim;

constexpr int kSteps = 20;
constexpr int kBatch = 4;
constexpr int kLength = 32;
constexpr const char* kSystem = "Game.";

// Your application's own examples would come in here.
hub::Chat make_chat(std::mt19937& random) {
  const auto pick = [&](const std::vector<std::string>& words) {
    return words[random() % words.size()];
  };
  const std::string verb = pick({"open", "take", "push", "light", "drop"});
  const std::string thing = pick({"door", "sword", "lamp", "chest", "map", "rope", "book"});
  const std::string opening = pick({"Please ", "I want to ", "Could you ", "Now "});
  return {{"system", kSystem},
          {"user", opening + verb + " the " + thing},
          {"assistant", verb + "(" + thing + ")"}};
}

int main(int argc, char** argv) {
  hub::PretrainedModel pretrained = hub::from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct",
                                                         {.lora = nn::LoraOptions{.rank = 8}});
  const auto ask = [&](double temperature) {
    // It is never trained on a window.
    return pretrained
        .generate("Please open the window",
                  {.max_new_tokens = 16, .temperature = temperature, .system = kSystem})
        .text;
  };
  std::cout << "before: " << ask(0) << '\n';

  nn::CausalLM& model = pretrained.model();
  model.train();
  AdamW optimizer(model, {.clip = 1});
  auto step = compile([&](const hub::TokenBatch& batch) {
    Tensor loss = model.loss(batch.tokens, batch.labels);
    optimizer.update(grad(loss, model));
    return loss;
  });

  std::mt19937 random(0);
  const LrSchedule schedule = linear_schedule(2e-3, 0, kSteps);
  for (int i = 0; i < kSteps; ++i) {
    std::vector<hub::Chat> chats(kBatch);
    for (hub::Chat& chat : chats) chat = make_chat(random);
    optimizer.set_lr(schedule(i));
    const auto loss = step(pretrained.batch(chats, kLength)).item<float>();
    if (i % 5 == 0) std::cout << "step " << i << "  loss " << loss << '\n';
  }

  const std::string command = ask(0);
  std::cout << "after: " << command << "\nsampled: " << ask(0.7) << '\n';
  if (argc > 1) pretrained.save_pretrained(argv[1]);
  return command == "open(window)" ? 0 : 1;
}
