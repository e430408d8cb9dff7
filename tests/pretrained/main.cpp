// Uses Gradatim::hub as an application would, and prints what test_pretrained.py compares with
// transformers.
//
//   tune_pretrained MODEL whole|lora|qlora|merged OUTPUT
#include <gradatim/gradatim.h>
#include <gradatim/hub.h>

#include <iostream>
#include <nlohmann/json.hpp>

using namespace gradatim;

namespace {

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

nlohmann::json tune(const std::string& name, const std::string& mode, const std::string& output) {
  hub::PretrainedOptions options{.quantize = mode == "qlora", .dropout = 0};
  if (mode != "whole") options.lora = {.rank = 4};
  hub::PretrainedModel pretrained = hub::from_pretrained(name, options);
  const hub::Tokenizer tokenizer = hub::Tokenizer::from_pretrained(name);
  const hub::GenerateOptions greedy{.max_new_tokens = 8, .temperature = 0};
  nlohmann::json seen = {{"ids", tokenizer.encode("the café<|end|>")},
                         {"before", pretrained.generate("the step", greedy).text}};
  seen["text"] = tokenizer.decode(seen["ids"].get<std::vector<hub::TokenId>>());

  const std::vector<hub::Chat> chats = {{{"user", "the step"}, {"assistant", "a slope falls"}},
                                        {{"user", "of"}, {"assistant", "12"}}};
  const hub::TokenBatch batch = pretrained.batch(chats, 48);
  seen["tokens"] = batch.tokens.to_vector<int>();
  seen["labels"] = batch.labels.to_vector<int>();
  nn::CausalLM& model = pretrained.model();
  model.train();
  AdamW optimizer(model, {.lr = 0.02});
  auto step = compile(
      [&] {
        Tensor loss = model.loss(batch.tokens, batch.labels);
        optimizer.update(grad(loss, model));
        return loss;
      },
      {.record_once = true});
  for (int i = 0; i < 40; ++i) {
    seen["losses"].push_back(step().item<double>());
    if (i == 5) pretrained.generate("the step", greedy);
  }
  seen["is_training"] = model.training();

  std::string streamed;
  hub::GenerateOptions streaming = greedy;
  streaming.on_text = [&](std::string_view piece) { streamed += piece; };
  seen["after"] = pretrained.reply({chats[0][0]}, streaming).text;
  seen["streamed"] = streamed;
  for (const std::optional<std::int64_t> seed : {std::optional<std::int64_t>(), {}, {7}, {7}})
    seen["samples"].push_back(
        pretrained.generate("of", {.max_new_tokens = 8, .temperature = 9, .seed = seed}).text);

  if (mode == "merged") nn::merge_lora(model);
  for (Parameter* parameter : model.parameters()) parameter->freeze();
  pretrained.save_pretrained(output);
  seen["last_loss"] = model.loss(batch.tokens, batch.labels).item<double>();
  seen["reloaded"] =
      hub::from_pretrained(output, {.frozen = true}).generate("the step", greedy).text;
  seen["errors"] = {error_of([&] { pretrained.save_pretrained(output); }),
                    error_of([&] { pretrained.batch(chats, 5); }),
                    error_of([&] { pretrained.batch({hub::Chat{chats[0][0]}}, 48); }),
                    error_of([&] { pretrained.reply({{"human", "of"}}); }),
                    error_of([&] { pretrained.generate("of", {.temperature = -1}); })};

  // An adapter's folder could not hold a change to its base.
  if (mode == "merged") nn::add_lora(model, {.rank = 4});
  *model.parameters().front() *= 2;
  seen["changed_base"] = error_of([&] { pretrained.save_pretrained(output + "-changed"); });
  return seen;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string error = error_of([&] { std::cout << tune(argv[1], argv[2], argv[3]) << '\n'; });
  std::cerr << error;
  return error.empty() ? 0 : 1;
}
