#include "trainer/config/key_distance.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace gradatim::trainer {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> sequence(b.size() + 1);
  std::iota(sequence.begin(), sequence.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = sequence[0]++;
    for (std::size_t j = 1; j < sequence.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal =
          std::exchange(sequence[j], std::min({replaced, sequence[j] + 1, sequence[j - 1] + 1}));
    }
  }
  return sequence.back();
}

// A slip changes at most a third of a word.
std::size_t slips(std::string_view typed, std::string_view meant) {
  const std::size_t edits = edit_distance(typed, meant);
  return 3 * edits <= std::max(typed.size(), meant.size()) ? edits : kFarKey;
}

std::string_view last_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

// What other tools call some of the keys.
constexpr auto kOtherNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"learning_rate", "optimizer.lr"},
    {"batch_size", "train.batch"},
    {"per_device_train_batch_size", "train.batch"},
    {"lora_dropout", "model.dropout"},
    {"seq_len", "data.length"},
    {"max_length", "data.length"},
    {"block_size", "data.length"},
    {"seq_length", "data.length"},
    {"max_steps", "train.steps"},
    {"num_train_epochs", "train.epochs"},
    {"warmup_steps", "optimizer.warmup"},
    {"warmup_ratio", "optimizer.warmup"},
    {"lr_scheduler_type", "optimizer.schedule"},
    {"load_in_4bit", "model.quantize"},
    {"r", "lora.rank"},
    {"lora_alpha", "lora.alpha"},
    {"target_modules", "lora.targets"},
    {"test_size", "data.eval_fraction"},
    {"load_best_model_at_end", "train.keep_best"},
    {"early_stopping_patience", "train.patience"},
    {"max_new_tokens", "tokens"},
    {"system_prompt", "system"},
    {"max_grad_norm", "optimizer.clip"},
    {"output_dir", "output"},
    {"gradient_checkpointing", "model.checkpoint_modules"},
    {"gradient_accumulation_steps", "train.accumulate"},
    {"save_steps", "train.save_every"},
    {"eval_steps", "train.eval_every"},
    {"save_total_limit", "train.keep_checkpoints"},
    {"resume_from_checkpoint", "train.resume"},
    {"packing", "data.pack"},
    {"dataset", "data.train"},
    {"eval_dataset", "data.eval"},
    {"model_name_or_path", "model.name"},
});

}  // namespace

std::size_t key_distance(std::string_view typed, std::string_view key) {
  if (key.starts_with(std::string(typed) + ".")) return 0;
  std::size_t nearest = slips(last_part(typed), last_part(key));
  for (const auto& [other, meant] : kOtherNames) {
    if (meant == key) nearest = std::min(nearest, slips(last_part(typed), other));
  }
  // A section in common would make any two short names look alike.
  const std::size_t whole = edit_distance(typed, key);
  if (nearest == kFarKey)
    return whole <= 2 && key.find('.') != std::string_view::npos ? whole : kFarKey;
  return std::min(whole, 1 + 2 * nearest);
}

}  // namespace gradatim::trainer
