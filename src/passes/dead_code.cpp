#include "passes/dead_code.h"

#include <algorithm>

#include "passes/rewriter.h"

namespace gradatim::passes {

ir::Graph remove_dead_code(const ir::Graph& graph) {
  std::vector<bool> needed(graph.value_count());
  const auto is_live = [&](const ir::Op& op) {
    return is_effect(op.kind) ||
           std::ranges::any_of(op.results, [&](ir::Value result) { return needed[result]; });
  };
  for (const ir::Value output : graph.outputs()) needed[output] = true;
  for (auto op = graph.ops().rbegin(); op != graph.ops().rend(); ++op) {
    if (!is_live(*op)) continue;
    for (const ir::Value operand : op->operands) needed[operand] = true;
  }

  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (is_live(op)) out.keep(op);
  }
  return out.finish();
}

}  // namespace gradatim::passes
