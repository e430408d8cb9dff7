#include "generate/decoding.h"

#include <algorithm>

#include "base/error.h"

namespace gradatim::generate {
namespace {

// transformers makes 20, which is too few for a reply.
constexpr std::int64_t kDefaultTokens = 256;
constexpr std::int64_t kDefaultTopK = 50;

// Each key is absent, or has a value that turns its feature off.
void refuse_unless_off(const hub::Section& file, std::initializer_list<const char*> keys,
                       const nlohmann::json& off) {
  for (const char* key : keys) {
    if (file.has(key) && file.at(key) != off)
      file.reject(key,
                  "generate does not support that; copy the model to a folder, and remove the key");
  }
}

void refuse_other_methods(const hub::Section& file, bool samples) {
  refuse_unless_off(file,
                    {"num_beams", "num_beam_groups", "num_return_sequences", "guidance_scale",
                     "encoder_repetition_penalty"},
                    1);
  refuse_unless_off(file, {"min_length", "min_new_tokens", "encoder_no_repeat_ngram_size"}, 0);
  refuse_unless_off(file, {"token_healing"}, false);
  refuse_unless_off(file,
                    {"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"},
                    nlohmann::json::array());
  refuse_unless_off(
      file,
      {"forced_bos_token_id", "forced_eos_token_id", "force_words_ids", "constraints",
       "exponential_decay_length_penalty", "dola_layers", "watermarking_config", "max_time"},
      nullptr);
  if (!samples) return refuse_unless_off(file, {"penalty_alpha"}, 0);
  refuse_unless_off(file, {"typical_p"}, 1);
  refuse_unless_off(file, {"epsilon_cutoff", "eta_cutoff"}, 0);
  refuse_unless_off(file, {"top_h"}, nullptr);
}

Sampling read_sampling(const hub::Section& file, const Overrides& overrides) {
  Sampling sampling{.repetition_penalty = overrides.repetition_penalty
                                              ? *overrides.repetition_penalty
                                              : file.positive("repetition_penalty", 1),
                    .no_repeat_ngram_size = file.integer("no_repeat_ngram_size", 0).value_or(0)};
  const bool samples = overrides.temperature
                           ? *overrides.temperature > 0
                           : overrides.top_p || overrides.top_k || file.flag("do_sample", false);
  refuse_other_methods(file, samples);
  if (!samples) return sampling;
  sampling.temperature =
      overrides.temperature ? *overrides.temperature : file.positive("temperature", 1);
  sampling.top_p = overrides.top_p ? *overrides.top_p : file.fraction("top_p", 1);
  sampling.top_k =
      overrides.top_k ? *overrides.top_k : file.integer("top_k", 0).value_or(kDefaultTopK);
  sampling.min_p = file.fraction("min_p", 0);
  return sampling;
}

}  // namespace

Decoding read_decoding(const hub::GenerationConfig& config, const Overrides& overrides) {
  if (overrides.repetition_penalty == 0) fail("repetition_penalty must be above 0; 1 turns it off");
  if (std::ranges::any_of(overrides.end_strings, &std::string::empty))
    fail("stop holds an empty text, which would end every reply at once; remove it");
  const hub::Section file = config.section();
  Decoding decoding{.sampling = read_sampling(file, overrides),
                    .end_tokens = config.end_tokens(),
                    .end_strings = config.end_strings()};
  std::ranges::copy(overrides.end_strings, std::back_inserter(decoding.end_strings));
  if (const auto tokens = overrides.tokens ? overrides.tokens : file.integer("max_new_tokens")) {
    decoding.max_new_tokens = *tokens;
  } else if (const auto length = file.integer("max_length")) {
    decoding.max_length = *length;
  } else {
    decoding.max_new_tokens = kDefaultTokens;
  }
  return decoding;
}

}  // namespace gradatim::generate
