#include "passes/fusion/reductions.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

// A row of this length fills a few vectors.
constexpr std::int64_t kLongRow = 64;

// The first reduction reads the whole operand, so it should run along memory or leave little.
ir::Integers in_order_of_work(ir::Integers axes, const Shape& shape) {
  std::erase_if(axes, [&](std::int64_t axis) { return shape[axis] == 1; });
  std::ranges::stable_sort(axes, std::greater{}, [&](std::int64_t axis) {
    const bool is_long_row = axis + 1 == std::ssize(shape) && shape[axis] >= kLongRow;
    return std::pair{is_long_row, shape[axis]};
  });
  return axes;
}

}  // namespace

ir::Graph split_reductions(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (info(op.kind).op_class != ir::OpClass::reduction) {
      out.keep(op);
      continue;
    }
    ir::Value value = out[op.operands[0]];
    const Shape& shape = graph.type(op.operands[0]).shape;
    for (const std::int64_t axis : in_order_of_work(op.attributes.integers("axes"), shape)) {
      value =
          out.graph().add({op.kind, {value}, {{"axes", ir::Integers{axis}}}, op.origin}).result();
    }
    out.bind(op.result(), value);
  }
  return out.finish();
}

}  // namespace gradatim::passes
