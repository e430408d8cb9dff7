#include "passes/composites/full_precision.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {

bool is_full_precision(const ir::Op& op) {
  return op.kind == ir::OpKind::composite && op.attributes.find("full_precision") != nullptr;
}

bool has_full_precision(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const ir::Op& op) {
    return is_full_precision(op) || (is_loop(op.kind) && has_full_precision(op.body->graph));
  });
}

ir::Graph expand_full_precision(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (is_full_precision(op)) {
      out.bind(op, splice(out.graph(), with_origin(op.body->graph, op.origin),
                          out.translate(op).operands));
    } else {
      out.keep(op);
    }
  }
  return out.finish();
}

}  // namespace gradatim::passes
