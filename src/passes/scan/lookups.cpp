#include "passes/scan/lookups.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "passes/core/rewriter.h"
#include "passes/scan/all_steps.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// The next value of a carry, as a sum.
struct Sum {
  std::vector<Value> terms;
  // Only their updates are added. The tensors that they add to are among the terms.
  std::vector<const ir::Op*> scatters;
};

// Nothing unless the body only adds to the carry, and scatters at least once.
std::optional<Sum> scattered_sum(const ir::Graph& body, const std::vector<int>& uses,
                                 std::size_t carry) {
  Sum sum;
  for (std::vector pending = {body.outputs()[carry]}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    const ir::Op* op = uses[value] == 1 ? body.producer(value) : nullptr;
    if (op != nullptr && op->kind == OpKind::add) {
      pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    } else if (op != nullptr && op->kind == OpKind::scatter_add) {
      sum.scatters.push_back(op);
      pending.push_back(op->operands[0]);
    } else if (!is_zero(body, value)) {
      sum.terms.push_back(value);
    }
  }
  const Value total = body.inputs()[carry];
  if (sum.scatters.empty() || uses[total] != 1 || std::erase(sum.terms, total) == 0) return {};
  return sum;
}

// The steps, one after another along the axis of a scatter.
Value joined_along(Builder& out, Value steps, std::int64_t axis) {
  const ir::Type all = out.type(steps);
  ir::Integers order(all.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + 1 + axis);
  Shape shape = unstacked(all).shape;
  shape[axis] *= all.shape[0];
  return out.reshape(out.add(OpKind::transpose, {steps}, {{"order", order}}), shape);
}

std::vector<Value> move_out(Builder& out, const ir::Scan& scan) {
  if (!can_be_cut(out.graph(), scan)) return out.add(scan);
  ir::Graph body = scan.graph();
  const std::vector<int> uses = count_uses(body);
  const std::vector<bool> is_ready = AllSteps::needs_no_carry(scan);
  ir::ScanInputs inputs = scan.inputs();
  ir::ScanOutputs outputs = scan.outputs();
  ir::Scan loop = scan;

  AllSteps steps(out, scan);
  for (const ir::Op& op : scan.graph().ops()) {
    if (op.kind == OpKind::constant || !is_ready[op.result()]) continue;
    steps.run(op);
    if (op.kind != OpKind::gather || std::ranges::count(inputs.consts, op.operands[0]) == 0)
      continue;
    inputs.xs.push_back(op.result());
    loop.operands.xs.push_back(steps.stacked(op.result()));
  }

  std::map<std::size_t, Sum> sums;
  Builder inside(body, scan.origin);
  for (std::size_t i = 0; i < outputs.carries.size(); ++i) {
    const std::optional<Sum> sum = scattered_sum(scan.graph(), uses, i);
    if (!sum) continue;
    sums[i] = *sum;
    std::vector<Value> terms = sum->terms;
    terms.push_back(inputs.carries[i]);
    outputs.carries[i] =
        std::accumulate(terms.begin() + 1, terms.end(), terms[0],
                        [&](Value a, Value b) { return inside.add(OpKind::add, {a, b}); });
    for (const ir::Op* scatter : sum->scatters) {
      std::copy_if(scatter->operands.begin() + 1, scatter->operands.end(),
                   std::back_inserter(outputs.ys), [&](Value v) { return !is_ready[v]; });
    }
  }
  loop.body = make_body(extract(body, inputs.all(), outputs.all()));
  ir::ScanOutputs results = loop.grouped(out.add(loop));
  for (std::size_t i = scan.outputs().ys.size(); i < outputs.ys.size(); ++i)
    steps.bind(outputs.ys[i], results.ys[i]);

  for (const auto& [carry, sum] : sums) {
    Value& total = results.carries[carry];
    if (sum.terms.empty()) total = scan.operands.carries[carry];
    for (const ir::Op* scatter : sum.scatters) {
      const std::int64_t axis = scatter->attributes.integer("axis");
      const Value indices = joined_along(out, steps.stacked(scatter->operands[1]), axis);
      const Value updates = joined_along(out, steps.stacked(scatter->operands[2]), axis);
      total = out.add(OpKind::scatter_add, {total, indices, updates}, {{"axis", axis}});
    }
  }
  results.ys.resize(scan.outputs().ys.size());
  for (std::size_t i = 0; i < results.ys.size(); ++i) {
    if (std::ranges::count(inputs.xs, outputs.ys[i]) > 0)
      results.ys[i] = steps.stacked(outputs.ys[i]);
  }
  return results.all();
}

}  // namespace

ir::Graph move_lookups(const ir::Graph& graph) { return rewrite_scans(graph, move_out); }

}  // namespace gradatim::passes
