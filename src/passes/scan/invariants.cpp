#include "passes/scan/invariants.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

std::vector<Value> hoist(Builder& out, ir::Scan scan) {
  const ir::BodyPtr held = scan.body;
  const ir::Graph& body = held->graph;
  ir::ScanInputs inputs = scan.inputs();
  std::vector<bool> is_invariant(body.value_count());
  for (const Value input : inputs.consts) is_invariant[input] = true;
  std::vector<Value> read = body.outputs();
  for (const ir::Op& op : body.ops()) {
    const bool stays = op.kind == OpKind::stack || op.kind == OpKind::optimization_barrier;
    if (!stays && std::ranges::all_of(op.operands, [&](Value v) { return is_invariant[v]; })) {
      for (const Value result : op.results) is_invariant[result] = true;
    } else {
      read.insert(read.end(), op.operands.begin(), op.operands.end());
    }
  }
  std::ranges::sort(read);
  read.erase(std::ranges::unique(read).begin(), read.end());
  std::erase_if(read, [&](Value v) {
    return !is_invariant[v] ||
           (body.producer(v) != nullptr && body.producer(v)->kind == OpKind::constant);
  });

  scan.operands.consts =
      splice(out.graph(), extract(body, inputs.consts, read), scan.operands.consts);
  inputs.consts = read;
  scan.body = make_body(extract(body, inputs.all(), body.outputs()));
  return out.add(scan);
}

}  // namespace

ir::Graph hoist_invariants(const ir::Graph& graph) { return rewrite_scans(graph, hoist); }

}  // namespace gradatim::passes
