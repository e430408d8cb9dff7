#include "passes/composites/precision.h"

#include <ranges>
#include <unordered_map>

#include "ir/attention.h"
#include "ir/contraction.h"
#include "ir/grouped_product.h"
#include "ir/images.h"
#include "passes/core/rewriter.h"
#include "passes/simplify/half_products.h"
#include "tensor/context.h"
#include "tensor/grouped_products.h"
#include "tensor/node.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// Whether the op is the composite of this name or its gradient, outside the update phase.
bool is_kind_of(const Op& op, std::string_view name) {
  return op.kind == OpKind::composite && op.origin.phase != Phase::update &&
         op.attributes.text("name").starts_with(name);
}

bool is_rounded_product(const ir::Graph& graph, const Op& op) {
  if (op.kind != OpKind::contract || op.origin.phase == Phase::update) return false;
  const ir::Type& a = graph.type(op.operands[0]);
  const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && terms.out.find(terms.a[axis]) == std::string::npos)
      return a.dtype == DType::f32;
  }
  return false;
}

Value converted(ir::Graph& graph, Value x, DType dtype, const ir::Origin& origin) {
  return Builder(graph, origin).add(OpKind::convert, {x}, {{"dtype", dtype}});
}

// Rounds values of a graph that is being built, each of them once.
class Rounder {
 public:
  explicit Rounder(ir::Graph& graph) : graph_(graph) {}

  Value round(Value x, const ir::Origin& origin) {
    if (is_widened(x)) return x;
    const auto [entry, is_new] = rounded_.try_emplace(x);
    if (is_new) entry->second = converted(graph_, narrow(x, origin), DType::f32, origin);
    return entry->second;
  }

 private:
  bool is_widened(Value x) const {
    const Op* op = graph_.producer(x);
    return op != nullptr && op->kind == OpKind::convert &&
           graph_.type(op->operands[0]).dtype == DType::bf16;
  }

  // Views are taken of the bf16 value, so that a matrix and its transpose share one. But nothing is
  // converted only to be sliced away.
  Value narrow(Value x, const ir::Origin& origin) {
    const bool is_free = is_widened(behind_views(graph_, x));
    std::vector<Op> views;
    for (; !narrowed_.contains(x) && behind_views(graph_, x) != x; x = views.back().operands[0]) {
      if (!is_free && graph_.producer(x)->kind == OpKind::slice) break;
      views.push_back(*graph_.producer(x));
    }
    if (!narrowed_.contains(x)) {
      narrowed_[x] = is_widened(x) ? graph_.producer(x)->operands[0]
                                   : converted(graph_, x, DType::bf16, origin);
    }
    Value result = narrowed_[x];
    for (const Op& view : views | std::views::reverse) {
      result = Builder(graph_, origin).add(view.kind, {result}, view.attributes);
      narrowed_[view.result()] = result;
    }
    return result;
  }

  ir::Graph& graph_;
  std::unordered_map<Value, Value> narrowed_;
  std::unordered_map<Value, Value> rounded_;
};

// Unlike a contract, it takes the bf16 values at once, so that a body which gathers them moves no
// f32.
void narrow_grouped_product(Op& op, Rounder& rounder, const ir::Graph& graph) {
  for (Value& operand : op.operands | std::views::take(2)) {
    if (graph.type(operand).dtype == DType::f32)
      operand = before_widening(graph, rounder.round(operand, op.origin));
  }
  // The caller may be in the middle of recording something else.
  const detail::ContextGuard guard(detail::Context{});
  const auto leaf = [&](int i) { return detail::make_leaf(graph.type(op.operands[i])); };
  op.body = detail::node_of(
                detail::grouped_product(op.attributes.text("name"), leaf(0), leaf(1), leaf(2)))
                .body;
}

}  // namespace

ir::Graph round_activations(const ir::Graph& graph) {
  Rewriter out(graph);
  Rounder rounder(out.graph());
  for (const Op& old : graph.ops()) {
    Op op = out.translate(old);
    if (is_kind_of(op, "attention") && graph.type(old.operands[0]).dtype == DType::f32) {
      for (Value& operand : op.operands | std::views::take(ir::Attention::kInputs))
        operand = rounder.round(operand, op.origin);
      op.attributes.set("half", DType::bf16);
    }
    const bool is_grouped = is_grouped_product(old) && old.origin.phase != Phase::update &&
                            graph.type(old.result()).dtype == DType::f32;
    if (is_grouped) narrow_grouped_product(op, rounder, out.graph());
    const bool convolves = ir::is_convolution(old) && old.origin.phase != Phase::update &&
                           graph.type(old.result()).dtype == DType::f32;
    for (std::size_t i = 0; convolves && i < op.operands.size(); ++i) {
      if (ir::is_read(op.attributes, i)) op.operands[i] = rounder.round(op.operands[i], op.origin);
    }
    out.replace(old, std::move(op));
    if (old.origin.phase == Phase::backward) continue;
    if (is_grouped || convolves || is_rounded_product(graph, old))
      out.bind(old.result(), rounder.round(out[old.result()], old.origin));
  }
  return out.finish();
}

ir::Graph round_operands(const ir::Graph& graph) {
  Rewriter out(graph);
  Rounder rounder(out.graph());
  for (const Op& old : graph.ops()) {
    Op op = out.translate(old);
    if (is_rounded_product(graph, old)) {
      for (Value& operand : op.operands) operand = rounder.round(operand, op.origin);
    } else if (is_kind_of(op, "linear_cross_entropy")) {
      // The loss is still a composite only on the way to StableHLO, which takes its body.
      op.body = make_body(round_operands(op.body->graph));
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace gradatim::passes
