#include "passes/composites/accumulate.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

Op contract_add(const ir::Graph& graph, Op product, Value total) {
  ir::Graph body;
  const Value a = body.add_input(graph.type(product.operands[0]));
  const Value b = body.add_input(graph.type(product.operands[1]));
  const Value c = body.add_input(graph.type(total));
  const Value term = body.add({product.kind, {a, b}, product.attributes, product.origin}).result();
  body.set_outputs({body.add({OpKind::add, {c, term}, {}, product.origin}).result()});

  product.kind = OpKind::composite;
  product.operands.push_back(total);
  product.attributes.set("name", std::string("contract_add"));
  product.body = make_body(std::move(body));
  return product;
}

}  // namespace

bool is_contract_add(const Op& op) {
  return op.kind == OpKind::composite && op.attributes.text("name") == "contract_add";
}

ir::Graph accumulate_products(const ir::Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  // Products, and sums of them, that have one reader.
  std::vector<bool> is_term(graph.value_count());
  Rewriter out(graph);
  for (const Op& op : graph.ops()) {
    if (op.kind == OpKind::contract) is_term[op.result()] = uses[op.result()] == 1;
    if (op.kind == OpKind::add && is_term[op.operands[0]] && is_term[op.operands[1]]) {
      const auto [total, term] = std::minmax(op.operands[0], op.operands[1]);
      if (const Op& product = *graph.producer(term); product.kind == OpKind::contract) {
        out.replace(op, contract_add(out.graph(), out.translate(product), out[total]));
        is_term[op.result()] = uses[op.result()] == 1;
        continue;
      }
    }
    out.keep(op);
  }
  return out.finish();
}

}  // namespace gradatim::passes
