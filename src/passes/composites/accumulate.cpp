#include "passes/composites/accumulate.h"

#include <algorithm>
#include <numeric>

#include "passes/core/rewriter.h"

namespace gradatim::passes {

using ir::Op;
using ir::OpKind;
using ir::Value;

Op contract_add(const ir::Graph& graph, Op product, Value total) {
  ir::Graph body;
  const Value a = body.add_input(graph.type(product.operands[0]));
  const Value b = body.add_input(graph.type(product.operands[1]));
  const Value c = body.add_input(graph.type(total));
  Builder out(body, product.origin);
  product.attributes = {{"spec", product.attributes.text("spec")}};
  const Value term = out.add(OpKind::contract, {a, b}, product.attributes);
  const auto converted = [&](Value x, DType dtype) {
    return body.type(x).dtype == dtype ? x : out.add(OpKind::convert, {x}, {{"dtype", dtype}});
  };
  const Value sum = out.add(OpKind::add, {converted(c, body.type(term).dtype), term});
  body.set_outputs({converted(sum, graph.type(total).dtype)});

  product.kind = OpKind::composite;
  product.operands.push_back(total);
  product.attributes.set("name", std::string("contract_add"));
  product.body = make_body(std::move(body));
  return product;
}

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

ir::Graph add_products_early(const ir::Graph& graph) {
  // The position of the op that each one runs just after, or else its own.
  std::vector<int> times;
  for (const Op& op : graph.ops()) {
    int time = is_contract_add(op) ? -1 : static_cast<int>(times.size());
    for (const Value operand : op.operands) {
      if (graph.position(operand) >= 0) time = std::max(time, times[graph.position(operand)]);
    }
    times.push_back(time);
  }
  std::vector<int> order(times.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int position) { return times[position]; });
  Rewriter out(graph);
  for (const int position : order) out.keep(graph.ops()[position]);
  return out.finish();
}

}  // namespace gradatim::passes
