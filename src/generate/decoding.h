// How tokens are picked and when they stop, as a model's generation_config.json asks.
#pragma once

#include "generate/sampler.h"
#include "hub/generation_config.h"

namespace gradatim::generate {

struct Decoding {
  Sampling sampling;
  // The most tokens in a continuation, and in it and its prompt together.
  std::int64_t max_new_tokens = INT64_MAX;
  std::int64_t max_length = INT64_MAX;
  // These end a continuation, and are no part of it.
  std::vector<hub::TokenId> end_tokens;
  std::vector<std::string> end_strings;
};

// What the user chose. A temperature, a top_p or a top_k asks for sampling, even if the model does
// not.
struct Overrides {
  std::optional<std::int64_t> tokens;
  std::optional<double> temperature, top_p;
  std::optional<std::int64_t> top_k;
  std::optional<double> repetition_penalty;
  // Besides the model's own, where training has taught it to stop.
  std::vector<std::string> end_strings;
};

// What the file leaves out has transformers' default, but for the length. A setting that would
// change the text, and is not implemented, is an Error.
Decoding read_decoding(const hub::GenerationConfig& config, const Overrides& overrides);

}  // namespace gradatim::generate
