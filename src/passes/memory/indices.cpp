#include "passes/memory/indices.h"

#include <set>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;

// Equal for integers that are computed alike, whether or not they have passed a barrier.
class Recipes {
 public:
  explicit Recipes(const ir::Graph& graph) : graph_(graph) {
    for (ir::Value value = 0; value < graph.value_count(); ++value) {
      recipes_.push_back({.low = static_cast<std::uint64_t>(value)});
    }
    for (const ir::Op& op : graph.ops()) add(op);
  }

  const Hash& operator[](ir::Value value) const { return recipes_[value]; }

 private:
  void add(const ir::Op& op) {
    if (op.kind == OpKind::optimization_barrier) {
      for (std::size_t i = 0; i < op.results.size(); ++i)
        recipes_[op.results[i]] = recipes_[op.operands[i]];
    } else if (!op.body && !is_effect(op.kind) && !is_floating(graph_.type(op.result()).dtype)) {
      Hasher hasher;
      hasher.add(op.kind);
      op.attributes.hash_into(hasher);
      for (const ir::Value operand : op.operands) hasher.add(recipes_[operand]);
      recipes_[op.result()] = hasher.finish();
    }
  }

  const ir::Graph& graph_;
  std::vector<Hash> recipes_;
};

}  // namespace

ir::Graph mark_checked_indices(const ir::Graph& graph) {
  const Recipes recipes(graph);
  std::set<std::pair<Hash, std::int64_t>> met;
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    if (op.kind == OpKind::gather || op.kind == OpKind::scatter_add) {
      const std::int64_t axis = op.attributes.integer("axis");
      if (!met.emplace(recipes[old.operands[1]], graph.type(old.operands[0]).shape[axis]).second) {
        op.attributes.set("checked", std::int64_t{1});
      }
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace gradatim::passes
