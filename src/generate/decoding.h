// How tokens are picked and when they stop, as a model's generation_config.json asks.
#pragma once

#include <gradatim/hub.h>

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

// What the file leaves out has transformers' default, but for the length. A setting that would
// change the text, and is not implemented, is an Error. Training ends a text with `eos`, so that
// ends one here too, whatever the file says.
Decoding read_decoding(const hub::GenerationConfig& config, const hub::GenerateOptions& options,
                       std::optional<hub::TokenId> eos);

}  // namespace gradatim::generate
