#include "passes/rewriter.h"

namespace gradatim::passes {

Rewriter::Rewriter(const ir::Graph& source)
    : source_(source), map_(source.value_count(), ir::kNoValue) {
  for (const ir::Value input : source.inputs()) map_[input] = graph_.add_input(source.type(input));
}

ir::Op Rewriter::translate(const ir::Op& old) const {
  ir::Op op = old;
  for (ir::Value& operand : op.operands) operand = map_[operand];
  return op;
}

void Rewriter::replace(const ir::Op& old, ir::Op replacement) {
  const ir::Op& added = graph_.add(std::move(replacement));
  for (std::size_t i = 0; i < old.results.size(); ++i) map_[old.results[i]] = added.results[i];
}

ir::Graph Rewriter::finish() {
  std::vector<ir::Value> outputs = source_.outputs();
  for (ir::Value& output : outputs) output = map_[output];
  graph_.set_outputs(std::move(outputs));
  return std::move(graph_);
}

std::vector<int> count_uses(const ir::Graph& graph) {
  std::vector<int> uses(graph.value_count());
  for (const ir::Op& op : graph.ops()) {
    for (const ir::Value operand : op.operands) ++uses[operand];
  }
  for (const ir::Value output : graph.outputs()) ++uses[output];
  return uses;
}

}  // namespace gradatim::passes
