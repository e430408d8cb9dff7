// LoRA: a model's weights stay as they are, and a low-rank term beside each is trained.
//
//   nn::add_lora(model, {.rank = 8, .targets = {"q_proj", "v_proj"}});
//   AdamW optimizer(model);  // After it, so that it knows the adapters.
#pragma once

#include <gradatim/nn.h>

namespace gradatim::nn {

struct LoraOptions {
  std::int64_t rank = 8;
  // The term is scaled by alpha / rank. By default, 2 * rank.
  std::optional<double> alpha;
  // Of the term's input, in training mode.
  double dropout = 0;
  // Each is the path of a linear layer, or the end of one: "q_proj", or "attn.c_proj". With none,
  // all of them. A layer named lm_head is never adapted.
  std::vector<std::string> targets;
};

// Freezes every parameter, and gives an adapter to each `Linear` or `GPT2Linear` among the targets.
// The model computes what it did before. Returns the options with their defaults filled in.
LoraOptions add_lora(ModuleBase& model, const LoraOptions& options = {});

// For QLoRA: replaces the weight of each `Linear` or `GPT2Linear` with a frozen `Nf4Weight`. A
// layer named lm_head stays as it is. Call it before or after add_lora, and before making the
// optimizer.
void quantize_nf4(ModuleBase& model);

// Adds each adapter's term to its weight, and removes the adapter. The weights stay frozen. A bf16,
// f16 or NF4 one becomes f32, since most of the term would otherwise round away.
void merge_lora(ModuleBase& model);

}  // namespace gradatim::nn
