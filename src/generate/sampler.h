#pragma once

#include <gradatim/tokenizer.h>

#include <random>
#include <span>

namespace gradatim::generate {

// As in transformers' GenerationConfig, and applied in this order.
struct Sampling {
  // Shrinks the odds of each token that the text already has, its prompt included.
  double repetition_penalty = 1;
  // No run of so many tokens may come twice; 0 is off.
  std::int64_t no_repeat_ngram_size = 0;
  // 0 takes the likeliest token, and the rest do not apply.
  double temperature = 0;
  // Keeps so many of the likeliest tokens, and any that tie with the last; 0 is off.
  std::int64_t top_k = 0;
  // Keeps the fewest likeliest tokens whose probabilities add up to this.
  double top_p = 1;
  // Keeps the tokens that are at least this fraction as likely as the likeliest.
  double min_p = 0;
};

// Picks each next token. A seed gives the same picks with any standard library.
class Sampler {
 public:
  Sampler(const Sampling& sampling, std::uint64_t seed) : sampling_(sampling), generator_(seed) {}

  // The token after `text`, whose ids are all among those of the logits.
  hub::TokenId pick(std::vector<float> logits, std::span<const hub::TokenId> text = {});

 private:
  Sampling sampling_;
  std::mt19937_64 generator_;
};

}  // namespace gradatim::generate
