#include "generate/decoding.h"

#include <algorithm>

#include "base/error.h"
#include "hub/text_file.h"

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

Sampling read_sampling(const hub::Section& file, const hub::GenerateOptions& options) {
  Sampling sampling{.repetition_penalty = options.repetition_penalty
                                              ? *options.repetition_penalty
                                              : file.positive("repetition_penalty", 1),
                    .no_repeat_ngram_size = file.integer("no_repeat_ngram_size", 0).value_or(0)};
  const bool samples = options.temperature
                           ? *options.temperature > 0
                           : options.top_p || options.top_k || file.flag("do_sample", false);
  refuse_other_methods(file, samples);
  if (!samples) return sampling;
  sampling.temperature =
      options.temperature ? *options.temperature : file.positive("temperature", 1);
  sampling.top_p = options.top_p ? *options.top_p : file.fraction("top_p", 1);
  sampling.top_k = options.top_k ? *options.top_k : file.integer("top_k", 0).value_or(kDefaultTopK);
  sampling.min_p = file.fraction("min_p", 0);
  return sampling;
}

void check_options(const hub::GenerateOptions& options) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) fail("{}", rule);
  };
  require(options.max_new_tokens.value_or(1) > 0, "max_new_tokens must be at least 1");
  require(options.temperature.value_or(0) >= 0, "temperature must not be negative");
  require(options.top_p.value_or(1) >= 0 && options.top_p.value_or(1) <= 1,
          "top_p must be from 0 to 1");
  require(options.top_k.value_or(0) >= 0, "top_k must not be negative; 0 turns it off");
  require(options.repetition_penalty.value_or(1) > 0,
          "repetition_penalty must be above 0; 1 turns it off");
  require(std::ranges::none_of(options.stop, &std::string::empty),
          "stop holds an empty text, which would end every reply at once; remove it");
  for (const std::string& stop : options.stop) hub::check_utf8(stop, "stop");
}

}  // namespace

Decoding read_decoding(const hub::GenerationConfig& config, const hub::GenerateOptions& options,
                       std::optional<hub::TokenId> eos) {
  check_options(options);
  const hub::Section file = config.section();
  Decoding decoding{.sampling = read_sampling(file, options),
                    .end_tokens = config.end_tokens(),
                    .end_strings = config.end_strings()};
  if (eos) decoding.end_tokens.push_back(*eos);
  std::ranges::copy(options.stop, std::back_inserter(decoding.end_strings));
  if (const auto tokens =
          options.max_new_tokens ? options.max_new_tokens : file.integer("max_new_tokens")) {
    decoding.max_new_tokens = *tokens;
  } else if (const auto length = file.integer("max_length")) {
    decoding.max_length = *length;
  } else {
    decoding.max_new_tokens = kDefaultTokens;
  }
  return decoding;
}

}  // namespace gradatim::generate
