#include "hub/config_keys.h"

#include <array>

namespace gradatim::hub {
namespace {

// transformers defines these, or once did, and its causal models compute the same whatever they
// are.
// clang-format off
constexpr auto kHarmlessKeys = std::to_array<std::string_view>({
    // How to run the same computation, and what else to return.
    "attn_implementation", "cache_implementation", "chunk_size_feed_forward",
    "experts_implementation", "gradient_checkpointing", "is_decoder", "keys_to_ignore_at_inference",
    "output_attentions", "output_hidden_states", "output_past", "pretraining_tp",
    "reorder_and_upcast_attn", "return_dict", "tf_legacy_loss", "torchscript", "use_bfloat16",
    "use_cache",
    // Other heads and tasks.
    "classifier_dropout", "finetuning_task", "id2label", "label2id", "num_labels", "prefix",
    "problem_type", "task_specific_params",
    // Decoding, from before there was a generation_config.json.
    "bad_words_ids", "begin_suppress_tokens", "diversity_penalty", "do_sample", "early_stopping",
    "encoder_no_repeat_ngram_size", "encoder_repetition_penalty", "epsilon_cutoff", "eta_cutoff",
    "exponential_decay_length_penalty", "length_penalty", "max_length", "max_new_tokens",
    "min_length", "no_repeat_ngram_size", "num_beam_groups", "num_beams", "num_return_sequences",
    "output_scores", "remove_invalid_values", "repetition_penalty", "return_dict_in_generate",
    "suppress_tokens", "temperature", "top_k", "top_p", "typical_p",
    // Read with the tokenizer or the weights.
    "quantization_config", "tokenizer_class", "transformers_weights",
    // Notes by the tools that trained or converted the model, which transformers never reads.
    "is_llama_config", "max_seq_len", "max_seq_length", "max_sequence_length", "model_max_length",
    "model_name", "n_ctx", "name_or_path", "predict_special_tokens", "seq_length",
    "transformers.js_config", "use_flash_attention", "use_flash_attn",
});
// clang-format on

// Private notes, Unsloth's notes, GPT-2's other heads and the plans of parallel runs.
constexpr auto kHarmlessPrefixes =
    std::to_array<std::string_view>({"_", "unsloth_", "summary_", "base_model_"});
constexpr auto kHarmlessSuffixes =
    std::to_array<std::string_view>({"_version", "_token_id", "_token_ids"});

bool is_harmless(std::string_view key) {
  return std::ranges::count(kHarmlessKeys, key) > 0 ||
         std::ranges::any_of(kHarmlessPrefixes,
                             [&](auto start) { return key.starts_with(start); }) ||
         std::ranges::any_of(kHarmlessSuffixes, [&](auto end) { return key.ends_with(end); });
}

}  // namespace

void refuse_unknown_keys(const Section& file) {
  if (file.is_unread("auto_map") && file.is_set("auto_map"))
    file.reject("auto_map", "Gradatim cannot run a model's own Python code");
  file.allow_only("is_causal", {true});
  file.allow_only("loss_type", {"ForCausalLM", "ForCausalLMLoss"});
  file.allow_only("n_special", {0});
  // Features of related architectures, which published files list as off.
  for (const char* key :
       {"add_cross_attention", "attention_bias", "bias", "is_encoder_decoder", "lm_head_bias",
        "mlp_bias", "tie_encoder_decoder", "use_mrope", "use_sliding_window"}) {
    if (file.is_unread(key)) file.allow_only(key, {false});
  }
  file.refuse_unread(is_harmless);
}

}  // namespace gradatim::hub
