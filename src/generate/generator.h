#pragma once

#include <gradatim/hub.h>

#include "generate/decoder.h"
#include "generate/decoding.h"
#include "generate/prompter.h"

namespace gradatim::generate {

// Continues texts with a model whose weights do not change meanwhile, since it keeps the keys and
// values of the last text.
class Generator {
 public:
  struct Options {
    Decoding decoding;
    std::int64_t seed = 0;
    Device device;
  };

  Generator(const Options& options, hub::PretrainedModel& pretrained, hub::Tokenizer tokenizer);

  std::int64_t max_positions() const { return pretrained_.max_positions(); }

  // Throws unless the model can continue it.
  void check_prompt(const std::vector<hub::TokenId>& prompt) const;

  // `on_text` is as in GenerateOptions, and may be empty.
  hub::Generation run(const Prompt& prompt, const std::function<void(std::string_view)>& on_text);
  // Samples as the first run of a new Generator would.
  hub::Generation run_alone(const Prompt& prompt);

 private:
  std::int64_t seed_;
  const hub::PretrainedModel& pretrained_;
  hub::Tokenizer tokenizer_;
  Decoding decoding_;
  Decoder decoder_;
  Sampler sampler_;
};

}  // namespace gradatim::generate
