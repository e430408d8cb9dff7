#include "passes/core/rewriter.h"

#include <algorithm>
#include <tuple>

namespace gradatim::passes {

Rewriter::Rewriter(const ir::Graph& source)
    : source_(source), map_(source.value_count(), ir::kNoValue) {
  ir::Value next = 0;
  for (const ir::Value input : source.inputs()) map_[input] = next++;
  // Values keep their numbers only if the inputs come first.
  if (next > 0 && source.inputs().back() != next - 1) graph();
}

ir::Graph& Rewriter::graph() {
  if (graph_) return *graph_;
  ir::Graph& graph = graph_.emplace();
  // With room for a pass that adds a few ops.
  graph.reserve(source_.ops().size() * 9 / 8, source_.value_count() * 9 / 8);
  for (const ir::Value input : source_.inputs()) graph.add_input(source_, input);
  for (const ir::Op& op : std::span(source_.ops()).first(passed_)) graph.add(op, source_);
  return graph;
}

bool Rewriter::is_next(const ir::Op& old) const {
  return !graph_ && passed_ < source_.ops().size() && &old == &source_.ops()[passed_];
}

void Rewriter::pass_over(const ir::Op& old) {
  bind(old, old.results);
  ++passed_;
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
  const auto fields = [](const ir::Op& op) {
    return std::tie(op.kind, op.operands, op.attributes, op.body, op.no_grad, op.origin);
  };
  if (is_next(old) && fields(old) == fields(replacement)) return pass_over(old);
  bind(old, graph().add(std::move(replacement), source_).results);
}

void Rewriter::keep(const ir::Op& old) {
  const auto is_unchanged = [&](ir::Value value) { return map_[value] == value; };
  if (is_next(old) && std::ranges::all_of(old.operands, is_unchanged)) return pass_over(old);
  bind(old, graph().add(translate(old), source_).results);
}

ir::Graph Rewriter::finish() {
  std::vector<ir::Value> outputs = mapped(source_.outputs(), map_);
  if (!graph_ && passed_ == source_.ops().size() && outputs == source_.outputs()) return source_;
  graph().set_outputs(std::move(outputs));
  return std::move(graph());
}

ir::Graph in_bodies(const Pass& pass, const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    if (!is_loop(old.kind)) {
      out.keep(old);
      continue;
    }
    ir::Op op = out.translate(old);
    ir::Graph body = everywhere(pass, op.body->graph);
    if (!body.is_copy_of(op.body->graph)) op.body = make_body(std::move(body));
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

ir::Graph with_origin(const ir::Graph& graph, const ir::Origin& origin) {
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    op.origin = origin;
    if (is_loop(op.kind)) op.body = make_body(with_origin(op.body->graph, origin));
    out.replace(old, std::move(op));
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
