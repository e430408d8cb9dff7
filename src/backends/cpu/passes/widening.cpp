#include "backends/cpu/passes/widening.h"

#include "base/dtype.h"
#include "passes/composites/accumulate.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// Whether `value` is bf16 or f16 elements converted to f32.
bool is_widened(const ir::Graph& graph, Value value) {
  const Op* op = graph.producer(value);
  return op != nullptr && op->kind == OpKind::convert && graph.type(value).dtype == DType::f32 &&
         is_half(graph.type(op->operands[0]).dtype);
}

// The product, with the conversion of one operand moved into its body.
Op with_conversion(const ir::Graph& graph, Op product, std::size_t operand) {
  Op conversion = *graph.producer(product.operands[operand]);
  product.operands[operand] = conversion.operands[0];

  ir::Graph body;
  std::vector<Value> inputs;
  for (const Value value : product.operands) inputs.push_back(body.add_input(graph.type(value)));
  conversion.operands = {inputs[operand]};
  inputs[operand] = body.add(std::move(conversion)).result();
  if (product.body) {
    body.set_outputs(splice(body, product.body->graph, inputs));
  } else {
    body.set_outputs(body.add({product.kind, inputs, product.attributes, product.origin}).results);
    product.kind = OpKind::composite;
    product.attributes.set("name", std::string("widening_contract"));
  }
  product.body = make_body(std::move(body));
  return product;
}

}  // namespace

ir::Graph widen_in_products(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const Op& old : graph.ops()) {
    Op op = out.translate(old);
    if (op.kind == OpKind::contract || is_contract_add(op)) {
      for (const std::size_t i : {0, 1}) {
        if (is_widened(graph, old.operands[i])) op = with_conversion(out.graph(), std::move(op), i);
      }
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace gradatim::passes
