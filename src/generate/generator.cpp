#include "generate/generator.h"

#include <algorithm>

#include "base/error.h"
#include "generate/stop_strings.h"

namespace gradatim::generate {

Generator::Generator(const Options& options, hub::PretrainedModel& pretrained,
                     hub::Tokenizer tokenizer)
    : seed_(options.seed),
      pretrained_(pretrained),
      tokenizer_(std::move(tokenizer)),
      decoding_(options.decoding),
      decoder_(pretrained.model(), pretrained.max_positions(), options.device),
      sampler_(decoding_.sampling, options.seed) {
  // A special token leaves no text in which to find it.
  for (const std::string& end : decoding_.end_strings) {
    const std::optional<hub::TokenId> id = tokenizer_.find(end);
    if (id && tokenizer_.bytes_of({&*id, 1}, hub::SpecialTokens::omit).empty())
      decoding_.end_tokens.push_back(*id);
  }
}

void Generator::check_prompt(const std::vector<hub::TokenId>& prompt) const {
  if (prompt.empty()) fail("the prompt has no tokens; give it some text");
  if (std::ssize(prompt) > max_positions()) {
    fail("the prompt has {} tokens, but the model has only {} positions; shorten it", prompt.size(),
         max_positions());
  }
  if (std::ssize(prompt) >= decoding_.max_length) {
    fail(
        "the prompt has {} tokens, and the model's max_length is {}; set tokens to how many to "
        "make",
        prompt.size(), decoding_.max_length);
  }
  if (const hub::TokenId highest = std::ranges::max(prompt);
      highest >= pretrained_.vocabulary_size()) {
    fail(
        "the prompt holds the token {:?}, whose id {} is out of range: vocab_size is {} in "
        "config.json; check that the tokenizer belongs to the model",
        tokenizer_.bytes_of({&highest, 1}), highest, pretrained_.vocabulary_size());
  }
}

hub::Generation Generator::run(const Prompt& prompt,
                               const std::function<void(std::string_view)>& on_text) {
  check_prompt(prompt.tokens);
  std::vector<hub::TokenId> tokens = prompt.tokens;
  using End = hub::Generation::End;
  hub::Generation made{.end = End::token_limit};
  const auto emit = [&](const std::string& text) {
    made.text += text;
    if (on_text) on_text(text);
  };
  hub::Detokenizer stream(tokenizer_, prompt.answer);
  StopStrings stops(decoding_.end_strings);
  const std::int64_t limit =
      std::min(decoding_.max_new_tokens, decoding_.max_length - std::ssize(tokens));
  while (made.tokens < limit) {
    if (std::ssize(tokens) > max_positions()) {
      made.end = End::out_of_positions;
      break;
    }
    const hub::TokenId next = sampler_.pick(decoder_.logits_after(tokens), tokens);
    tokens.push_back(next);
    ++made.tokens;
    const bool is_end_token = std::ranges::count(decoding_.end_tokens, next) > 0;
    if (!is_end_token) emit(stops.add(stream.add(next)));
    // A line end may be a byte token, which the stream holds back.
    if (is_end_token || stops.is_stopped() || stops.would_stop(stream.rest())) {
      made.end = End::end_marker;
      break;
    }
  }
  if (!stops.is_stopped()) emit(stops.add(stream.rest()));
  emit(stops.rest());
  return made;
}

hub::Generation Generator::run_alone(const Prompt& prompt) {
  sampler_ = Sampler(decoding_.sampling, seed_);
  return run(prompt, nullptr);
}

}  // namespace gradatim::generate
