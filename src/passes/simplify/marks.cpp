#include "passes/simplify/marks.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {

ir::Graph remove_marks(const ir::Graph& graph) {
  const Pass remove = [](const ir::Graph& region) {
    Rewriter out(region);
    for (const ir::Op& op : region.ops()) {
      op.kind == ir::OpKind::mark_sharding ? out.bind(op.result(), out[op.operands[0]])
                                           : out.keep(op);
    }
    return out.finish();
  };
  return everywhere(remove, graph);
}

bool has_marks(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const ir::Op& op) {
    return is_loop(op.kind) ? has_marks(op.body->graph) : op.kind == ir::OpKind::mark_sharding;
  });
}

}  // namespace gradatim::passes
