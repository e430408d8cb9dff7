#include "passes/fusion/reductions.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

// A row of this length fills a few vectors.
constexpr std::int64_t kLongRow = 64;

// Summing fewer rows than this would leave most of the work to the next reduction.
constexpr std::int64_t kFewRows = 4;

// The first reduction reads the whole operand, so it should run along memory or leave little.
ir::Integers in_order_of_work(ir::Integers axes, const Shape& shape) {
  std::erase_if(axes, [&](std::int64_t axis) { return shape[axis] == 1; });
  const std::int64_t innermost = axes.empty() ? 0 : axes.back();
  std::ranges::stable_sort(axes, std::greater{}, [&](std::int64_t axis) {
    const std::int64_t enough = axis + 1 == std::ssize(shape) ? kLongRow : kFewRows;
    return std::pair{axis == innermost && shape[axis] >= enough, shape[axis]};
  });
  return axes;
}

// What the first reduction leaves is dense, so one more takes all the axes if they are neighbours.
// That is so for the pixels of channels-last images.
bool leaves_one_run(const ir::Integers& axes, const Shape& shape) {
  if (axes.size() < 3 || axes.front() + 1 == std::ssize(shape)) return false;
  const auto [first, last] = std::ranges::minmax(axes);
  return last == axes.front() && last - first + 1 == std::ssize(axes);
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
    Builder builder(out.graph(), op.origin);
    const ir::Integers axes = in_order_of_work(op.attributes.integers("axes"), shape);
    const auto reduce = [&](std::int64_t axis) {
      value = builder.add(op.kind, {value}, {{"axes", ir::Integers{axis}}});
    };
    if (leaves_one_run(axes, shape)) {
      reduce(axes[0]);
      Shape merged = graph.type(op.result()).shape;
      for (std::size_t i = 1; i < axes.size(); ++i) merged[axes[1]] *= shape[axes[i]];
      value = builder.reshape(value, merged);
      reduce(axes[1]);
    } else {
      std::ranges::for_each(axes, reduce);
    }
    out.bind(op.result(), value);
  }
  return out.finish();
}

}  // namespace gradatim::passes
