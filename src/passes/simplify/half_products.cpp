#include "passes/simplify/half_products.h"

#include "base/dtype.h"
#include "ir/contraction.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

ir::Graph fold_where(const ir::Graph& graph, const std::function<bool(const Op&)>& should_fold) {
  Rewriter out(graph);
  for (const Op& old : graph.ops()) {
    Op op = out.translate(old);
    if (op.kind == OpKind::contract && should_fold(old)) {
      for (const std::size_t i : {0, 1})
        op.operands[i] = out[before_widening(graph, old.operands[i])];
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace

Value before_widening(const ir::Graph& graph, Value value) {
  const Op* op = graph.producer(value);
  const bool is_widened = op != nullptr && op->kind == OpKind::convert &&
                          graph.type(value).dtype == DType::f32 &&
                          is_half(graph.type(op->operands[0]).dtype);
  return is_widened ? op->operands[0] : value;
}

ir::Graph fold_widened_operands(const ir::Graph& graph) {
  return fold_where(graph, [](const Op&) { return true; });
}

ir::Graph fold_widened_pairs(const ir::Graph& graph, const ProductFilter& gains) {
  return fold_where(graph, [&](const Op& op) {
    const auto stored_as = [&](std::size_t i) {
      return graph.type(before_widening(graph, op.operands[i])).dtype;
    };
    return stored_as(0) == stored_as(1) &&
           (!gains || gains(stored_as(0), ir::multiply_adds(graph, op)));
  });
}

}  // namespace gradatim::passes
