#include "passes/simplify/softmax_logs.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "passes/core/rewriter.h"
#include "tensor/reductions.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// From an op to one of its operands.
using Edge = std::pair<OpKind, int>;

// Where the edges lead from `value`, or kNoValue if it was made by other ops.
Value along(const ir::Graph& graph, Value value, std::initializer_list<Edge> edges) {
  for (const auto& [kind, operand] : edges) {
    const ir::Op* op = value == ir::kNoValue ? nullptr : graph.producer(value);
    value = op != nullptr && op->kind == kind ? op->operands[operand] : ir::kNoValue;
  }
  return value;
}

bool is_softmax_cutoff(const ir::Graph& graph, Value value) {
  if (value == ir::kNoValue) return false;
  const ir::Op* op = graph.producer(behind_views(graph, value));
  if (op == nullptr || op->kind != OpKind::constant) return false;
  const double* cutoff = std::get_if<double>(op->attributes.find("value"));
  const double exact = std::log(detail::least_normal(graph.type(value).dtype));
  return cutoff != nullptr && static_cast<float>(*cutoff) == static_cast<float>(exact);
}

// The scores, less their maximum, if `value` is what `softmax` records. Else kNoValue.
Value softmax_scores(const ir::Graph& graph, Value value) {
  const Value exponent =
      along(graph, value, {{OpKind::div, 0}, {OpKind::select, 2}, {OpKind::exp, 0}});
  const Value cutoff =
      along(graph, exponent, {{OpKind::add, 1}, {OpKind::select, 0}, {OpKind::lt, 1}});
  return is_softmax_cutoff(graph, cutoff) ? along(graph, exponent, {{OpKind::add, 0}})
                                          : ir::kNoValue;
}

bool only_selects(OpKind kind) {
  return info(kind).op_class == ir::OpClass::view || kind == OpKind::gather ||
         kind == OpKind::convert || kind == OpKind::stop_gradient;
}

// Adds the ops that give `value` with its subnormals, if it is taken from a softmax.
Value with_subnormals(const ir::Graph& graph, Value value, Rewriter& out) {
  const ir::Op* op = graph.producer(value);
  if (op == nullptr) return ir::kNoValue;
  Value first = ir::kNoValue;
  if (only_selects(op->kind)) {
    first = with_subnormals(graph, op->operands[0], out);
  } else if (const Value scores = softmax_scores(graph, value); scores != ir::kNoValue) {
    first = Builder(out.graph(), op->origin).add(OpKind::exp, {out[scores]});
  }
  if (first == ir::kNoValue) return first;
  ir::Op copy = out.translate(*op);
  copy.operands[0] = first;
  return out.graph().add(std::move(copy)).result();
}

Value before_selection(const ir::Graph& graph, Value value) {
  while (graph.producer(value) != nullptr && only_selects(graph.producer(value)->kind))
    value = graph.producer(value)->operands[0];
  return value;
}

}  // namespace

bool may_share_a_softmax_log(const ir::Graph& graph) {
  const auto is_softmax = [&](Value output) {
    return softmax_scores(graph, before_selection(graph, output)) != ir::kNoValue;
  };
  const auto is_log_of_input = [&](const ir::Op& op) {
    return op.kind == OpKind::log && graph.position(before_selection(graph, op.operands[0])) < 0;
  };
  return std::ranges::any_of(graph.outputs(), is_softmax) ||
         std::ranges::any_of(graph.ops(), is_log_of_input);
}

ir::Graph keep_softmax_logs_finite(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    const Value weights =
        op.kind == OpKind::log ? with_subnormals(graph, op.operands[0], out) : ir::kNoValue;
    if (weights == ir::kNoValue) {
      out.keep(op);
      continue;
    }
    ir::Op copy = op;
    copy.operands[0] = weights;
    out.replace(op, std::move(copy));
  }
  return out.finish();
}

}  // namespace gradatim::passes
