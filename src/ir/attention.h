// The attributes of the "attention" composite, and of those that are derived from it:
//
//   (q[B,H,Tq,D], k[B,Hk,Tk,D], v[B,Hk,Tk,Dv], mask[B,H,Tq,Tk] if masked,
//    documents: i64[B,H,1,Tk] if packed, key if dropout > 0) -> [B,H,Tq,Dv]
#pragma once

#include <optional>

#include "ir/attributes.h"

namespace gradatim::ir {

// A CPU's forms for long sequences. The first also gives each query's `shift` and `norm`,
// [B,H,Tq,1], such that a weight is exp(score - shift) * norm. Before its cotangent, the second
// takes those and the dot product of each query's output with that cotangent.
inline constexpr std::string_view kAttentionWithStatistics = "attention_with_statistics";
inline constexpr std::string_view kAttentionGradFromStatistics = "attention_grad_from_statistics";

struct Attention {
  // Of the queries, keys and values, which come first.
  static constexpr std::size_t kInputs = 3;
  static constexpr std::size_t kMaskOperand = kInputs;

  bool causal = false;
  // If not 0, a causal query sees only so many keys, which end at its own position.
  std::int64_t window = 0;
  bool masked = false;
  // Whether a query sees only the keys of its own document. Then Tq is Tk.
  bool packed = false;
  double dropout = 0;
  double scale = 1;
  // Set if the f32 queries, keys and values stand for tensors of this dtype, bf16 or f16. A device
  // may then round to it the operands of the inner products, the results and their gradients.
  std::optional<DType> half;

  static Attention of(const Attributes& attributes);
  // `sliding_window`, `packed` and `half` are left out unless they are used, as older step files
  // lack them.
  Attributes attributes(std::string name) const;

  std::size_t documents_operand() const { return kMaskOperand + (masked ? 1 : 0); }
  std::size_t key_operand() const { return documents_operand() + (packed ? 1 : 0); }

  // For one head: the scores that neither causality nor the window masks.
  std::int64_t visible_scores(std::int64_t queries, std::int64_t keys) const;
};

}  // namespace gradatim::ir
