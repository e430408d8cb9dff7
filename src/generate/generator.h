#pragma once

#include "generate/decoder.h"
#include "generate/decoding.h"
#include "generate/prompter.h"
#include "hub/model_config.h"
#include "hub/model_source.h"

namespace gradatim::generate {

// A model, or an adapter on its base, that continues texts. A GPU uploads its weights once.
class Generator {
 public:
  struct Options {
    Decoding decoding;
    // For sampling, and for random weights if the source has none.
    std::int64_t seed = 0;
    Device device;
    // Holds the linear layers in NF4.
    bool quantize = false;
  };

  enum class End : std::uint8_t { end_marker, token_limit, out_of_positions };

  struct Continuation {
    std::string text;
    // Any that end it count too.
    std::int64_t tokens = 0;
    End end = End::end_marker;
  };

  Generator(const Options& options, const hub::ModelSource& source, hub::Tokenizer tokenizer);

  std::int64_t max_positions() const { return config_.max_positions; }
  bool has_random_weights() const { return has_random_weights_; }

  // Throws unless the model can continue it.
  void check_prompt(const std::vector<hub::TokenId>& prompt) const;

  // `on_text` receives the continuation as it is generated, in whole characters and without special
  // tokens.
  Continuation run(const Prompt& prompt, const std::function<void(std::string_view)>& on_text);
  // Samples as the first run of a new Generator would.
  Continuation run_alone(const Prompt& prompt);

 private:
  std::int64_t seed_;
  hub::ModelConfig config_;
  hub::Tokenizer tokenizer_;
  Decoding decoding_;
  std::unique_ptr<nn::CausalLM> model_;
  Decoder decoder_;
  Sampler sampler_;
  bool has_random_weights_ = false;
};

}  // namespace gradatim::generate
