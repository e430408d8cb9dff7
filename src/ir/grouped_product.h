// Two composites that multiply matrices group by group. Their gradients are these two again.
//
// The operands are (a, b, offsets: i64[groups]). Group g has the rows of `a` from the offset before
// it, or 0, up to its own. Later rows are in no group. If the offsets decrease or lie outside `a`,
// the result is unspecified, but nothing fails. As for a contract, `a` and `b` may be f16 or bf16
// in place of f32, and the result is f32 all the same.
#pragma once

#include "ir/graph.h"

namespace gradatim::ir {

// (a[m, k], b[groups, k, n]) -> [m, n]: each row times its group's matrix, or 0 if it has none.
inline constexpr std::string_view kGroupedRows = "grouped_rows";
// (a[m, k], b[m, n]) -> [groups, k, n]: the sum of the outer products of each group's rows.
inline constexpr std::string_view kGroupedDepth = "grouped_depth";

inline bool is_grouped_product(std::string_view name) {
  return name == kGroupedRows || name == kGroupedDepth;
}

inline bool is_grouped_product(const Op& op) {
  return op.kind == OpKind::composite && is_grouped_product(op.attributes.text("name"));
}

}  // namespace gradatim::ir
