#include "passes/core/sums.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {

std::vector<ir::Value> summed_terms(const ir::Scan& scan) {
  const ir::Graph& body = scan.graph();
  const std::vector<int> uses = count_uses(body);
  std::vector<ir::Value> terms(scan.operands.carries.size(), ir::kNoValue);
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const ir::Value total = body.inputs()[i];
    const ir::Value next = body.outputs()[i];
    const ir::Op* op = body.producer(next);
    if (op == nullptr || op->kind != ir::OpKind::add || uses[total] != 1 || uses[next] != 1)
      continue;
    if (op->operands[0] == total) terms[i] = op->operands[1];
    if (op->operands[1] == total) terms[i] = op->operands[0];
  }
  return terms;
}

bool is_linear(const ir::Graph& graph, const ir::Op& op,
               const std::function<bool(ir::Value)>& is_partial) {
  using ir::OpKind;
  const auto is_term = [&](ir::Value value) { return is_partial(value) || is_zero(graph, value); };
  if (info(op.kind).op_class == ir::OpClass::view) return true;
  switch (op.kind) {
    case OpKind::neg:
    case OpKind::reduce_sum: return true;
    case OpKind::add:
    case OpKind::sub:
    case OpKind::concat: return std::ranges::all_of(op.operands, is_term);
    case OpKind::select: return is_term(op.operands[1]) && is_term(op.operands[2]);
    case OpKind::contract:
      // Rounding the result is not linear.
      if (op.attributes.find("dtype") != nullptr) return false;
      [[fallthrough]];
    case OpKind::mul: return is_partial(op.operands[0]) != is_partial(op.operands[1]);
    case OpKind::div:
      return !is_partial(op.operands[1]) && is_floating(graph.type(op.result()).dtype);
    default: return false;
  }
}

}  // namespace gradatim::passes
