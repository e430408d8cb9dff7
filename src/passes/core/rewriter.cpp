#include "passes/core/rewriter.h"

#include <algorithm>

namespace gradatim::passes {

Rewriter::Rewriter(const ir::Graph& source)
    : source_(source), map_(source.value_count(), ir::kNoValue) {
  graph_.reserve(source.ops().size(), source.value_count());
  for (const ir::Value input : source.inputs()) map_[input] = graph_.add_input(source.type(input));
}

ir::Op Rewriter::translate(const ir::Op& old) const {
  ir::Op op = old;
  for (ir::Value& operand : op.operands) operand = map_[operand];
  return op;
}

void Rewriter::bind(const ir::Op& old, std::span<const ir::Value> replacements) {
  for (std::size_t i = 0; i < old.results.size(); ++i) map_[old.results[i]] = replacements[i];
}

void Rewriter::replace(const ir::Op& old, ir::Op replacement) {
  bind(old, graph_.add(std::move(replacement)).results);
}

ir::Graph Rewriter::finish() {
  std::vector<ir::Value> outputs = source_.outputs();
  for (ir::Value& output : outputs) output = map_[output];
  graph_.set_outputs(std::move(outputs));
  return std::move(graph_);
}

ir::Graph in_bodies(const Pass& pass, const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    if (is_loop(op.kind)) op.body = make_body(everywhere(pass, op.body->graph));
    out.replace(old, std::move(op));
  }
  return out.finish();
}

ir::Graph everywhere(const Pass& pass, const ir::Graph& graph) {
  return has_loops(graph) ? pass(in_bodies(pass, graph)) : pass(graph);
}

ir::Graph rewrite_scans(const ir::Graph& graph, const ScanRule& rule) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (op.kind != ir::OpKind::scan) {
      out.keep(op);
      continue;
    }
    Builder builder(out.graph(), op.origin);
    out.bind(op, rule(builder, ir::Scan::of(out.translate(op))));
  }
  return out.finish();
}

bool has_loops(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops(), ir::is_loop, &ir::Op::kind);
}

ir::Value behind_views(const ir::Graph& graph, ir::Value value) {
  for (const ir::Op* op = graph.producer(value);
       op != nullptr && info(op->kind).op_class == ir::OpClass::view; op = graph.producer(value)) {
    value = op->operands[0];
  }
  return value;
}

bool is_zero(const ir::Graph& graph, ir::Value value) {
  const ir::Op* op = graph.producer(value);
  return op != nullptr && op->kind == ir::OpKind::constant &&
         *op->attributes.find("value") == ir::zero_of(graph.type(value).dtype);
}

bool can_be_cut(const ir::Graph& graph, const ir::Scan& scan) {
  if (communicates(scan.graph())) return false;
  for (ir::Value value = 0; value < scan.graph().value_count(); ++value) {
    if (scan.graph().type(value).rank() + 2 > kMaxRank) return false;
  }
  return std::ranges::none_of(scan.operands.xs, [&](ir::Value xs) {
    return graph.producer(xs) != nullptr && graph.producer(xs)->kind == ir::OpKind::stack;
  });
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
