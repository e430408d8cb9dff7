#include "passes/simplify/lift_constants.h"

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

ir::Value input_for(ir::Graph& graph, const ir::Op& constant) {
  const DType dtype = constant.attributes.dtype("dtype");
  const Shape& shape = constant.attributes.integers("shape");
  const DType wide = is_floating(dtype) ? DType::f64 : DType::i64;
  Builder out(graph, constant.origin);
  ir::Value x = graph.add_input({wide, {}});
  if (dtype != wide) x = out.add(ir::OpKind::convert, {x}, {{"dtype", dtype}});
  if (shape.empty()) return x;
  return out.add(ir::OpKind::broadcast, {out.reshape(x, Shape(shape.size(), 1))},
                 {{"shape", shape}});
}

bool can_take_more_operands(ir::OpKind kind) {
  return kind == ir::OpKind::scan || kind == ir::OpKind::call || kind == ir::OpKind::checkpoint;
}

}  // namespace

ir::Graph lift_constants(const ir::Graph& graph,
                         const std::function<bool(const ir::Op&)>& is_chosen) {
  Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == ir::OpKind::constant && is_chosen(op)) {
      out.bind(op.result(), input_for(out.graph(), op));
      continue;
    }
    ir::Op lifted = out.translate(op);
    if (can_take_more_operands(op.kind)) {
      ir::Graph body = lift_constants(op.body->graph, is_chosen);
      for (const ir::Value input : std::span(body.inputs()).subspan(op.operands.size()))
        lifted.operands.push_back(out.graph().add_input(body.type(input)));
      if (lifted.operands.size() > op.operands.size()) lifted.body = ir::make_body(std::move(body));
    }
    out.replace(op, std::move(lifted));
  }
  return out.finish();
}

Hash hash_without_constants(const ir::Graph& graph,
                            const std::function<void(const ir::Op&)>& visit) {
  Hasher hasher;
  const auto add_type = [&](ir::Value value) {
    hasher.add(graph.type(value).dtype);
    hasher.add(graph.type(value).shape);
  };
  hasher.add(graph.inputs());
  std::ranges::for_each(graph.inputs(), add_type);
  hasher.add(graph.ops().size());
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == ir::OpKind::constant) {
      hasher.add(op.kind);
      add_type(op.result());
      visit(op);
    } else if (can_take_more_operands(op.kind)) {
      ir::hash_into(hasher,
                    {.kind = op.kind, .operands = op.operands, .attributes = op.attributes});
      hasher.add(hash_without_constants(op.body->graph, visit));
    } else {
      hash_into(hasher, op);
    }
  }
  hasher.add(graph.outputs());
  return hasher.finish();
}

}  // namespace gradatim::passes
