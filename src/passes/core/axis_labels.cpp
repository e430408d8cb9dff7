#include "passes/core/axis_labels.h"

#include <algorithm>
#include <numeric>

#include "ir/contraction.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
constexpr int kNoLabel = AxisLabels::kNone;

std::vector<int> in_order(const ir::Type& type) {
  std::vector<int> labels(type.rank());
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

std::vector<int> letters(const std::string& term) { return {term.begin(), term.end()}; }

}  // namespace

std::optional<AxisLabels> label_axes(const ir::Graph& graph, const ir::Op& op) {
  if (op.body || is_effect(op.kind) || needs_ranks(op.kind) || op.kind == OpKind::reshape ||
      op.kind == OpKind::optimization_barrier) {
    return std::nullopt;
  }
  AxisLabels labels{.result = in_order(graph.type(op.result()))};
  for (const ir::Value operand : op.operands)
    labels.operands.push_back(in_order(graph.type(operand)));
  auto& [operands, result] = labels;

  if (info(op.kind).op_class == ir::OpClass::reduction) {
    for (const std::int64_t axis : op.attributes.integers("axes")) result[axis] = kNoLabel;
  }
  switch (op.kind) {
    case OpKind::contract: {
      const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
      return AxisLabels{{letters(terms.a), letters(terms.b)}, letters(terms.out)};
    }
    case OpKind::broadcast:
      for (std::size_t axis = 0; axis < result.size(); ++axis) {
        if (graph.type(op.operands[0]).shape[axis] == 1) operands[0][axis] = kNoLabel;
      }
      break;
    case OpKind::transpose:
      std::ranges::copy(op.attributes.integers("order"), result.begin());
      break;
    case OpKind::stack:
      for (int& label : result) --label;
      break;
    case OpKind::slice:
    case OpKind::concat:
    case OpKind::sort:
    case OpKind::cumsum:
      for (std::vector<int>& operand : operands) operand[op.attributes.integer("axis")] = kNoLabel;
      result[op.attributes.integer("axis")] = kNoLabel;
      break;
    case OpKind::scatter_add: result[op.attributes.integer("axis")] = kNoLabel; [[fallthrough]];
    case OpKind::gather: operands[0][op.attributes.integer("axis")] = kNoLabel; break;
    default: break;
  }
  return labels;
}

int axis_with(const std::vector<int>& labels, int label) {
  const auto found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : static_cast<int>(found - labels.begin());
}

}  // namespace gradatim::passes
