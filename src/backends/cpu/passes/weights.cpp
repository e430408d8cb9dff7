#include "backends/cpu/passes/weights.h"

#include <numeric>

#include "ir/contraction.h"
#include "passes/core/rewriter.h"
#include "passes/scan/invariants.h"
#include "passes/simplify/cse.h"

namespace gradatim::cpu {
namespace {

using namespace passes;
using ir::Value;

std::vector<Value> orient(Builder& out, ir::Scan scan) {
  const ir::BodyPtr held = scan.body;
  const ir::Graph& body = held->graph;
  std::vector<bool> is_const(body.value_count());
  for (const Value input : scan.inputs().consts) is_const[input] = true;

  Rewriter inside(body);
  for (const ir::Op& old : body.ops()) {
    ir::Op op = inside.translate(old);
    for (std::size_t i = 0; op.kind == ir::OpKind::contract && i < 2; ++i) {
      const ir::Type& type = body.type(old.operands[i]);
      ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
      if (!is_const[old.operands[i]] || type.bytes() > kCachedWeightBytes || terms.out.empty())
        continue;
      std::string& letters = i == 0 ? terms.a : terms.b;
      const std::size_t axis = letters.find(terms.out.back());
      if (axis == std::string::npos || axis + 1 == letters.size()) continue;

      ir::Integers order(letters.size());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[axis], order.back());
      std::swap(letters[axis], letters.back());
      op.attributes.set("spec", terms.spec());
      op.operands[i] = Builder(inside.graph(), op.origin)
                           .add(ir::OpKind::transpose, {op.operands[i]}, {{"order", order}});
    }
    inside.replace(old, std::move(op));
  }
  scan.body = make_body(merge_common_ops(inside.finish()));
  return out.add(scan);
}

}  // namespace

ir::Graph orient_weights(const ir::Graph& graph) {
  return hoist_invariants(rewrite_scans(graph, orient));
}

}  // namespace gradatim::cpu
