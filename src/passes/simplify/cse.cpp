#include "passes/simplify/cse.h"

#include <map>

#include "passes/core/rewriter.h"

namespace gradatim::passes {

ir::Graph merge_common_ops(const ir::Graph& graph) {
  Rewriter out(graph);
  std::map<Hash, const ir::Op*> seen;
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    Hasher hasher;
    hash_into(hasher, op);
    const auto [first, is_new] = seen.try_emplace(hasher.finish(), &old);
    if (is_new || is_effect(op.kind)) {
      out.replace(old, std::move(op));
      continue;
    }
    for (std::size_t i = 0; i < old.results.size(); ++i) {
      out.bind(old.results[i], out[first->second->results[i]]);
    }
  }
  return out.finish();
}

}  // namespace gradatim::passes
