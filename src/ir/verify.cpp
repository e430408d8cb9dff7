#include "ir/verify.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "ir/text.h"

namespace gradatim::ir {
namespace {

SmallVector<std::string_view, 8> attribute_names(OpKind kind) {
  switch (kind) {
    case OpKind::constant: return {"dtype", "shape", "value"};
    case OpKind::iota: return {"shape", "axis"};
    case OpKind::random: return {"dtype", "shape"};
    case OpKind::convert: return {"dtype"};
    case OpKind::reduce_sum:
    case OpKind::reduce_max:
    case OpKind::reduce_min: return {"axes"};
    case OpKind::contract: return {"dtype", "spec"};
    case OpKind::reshape:
    case OpKind::broadcast: return {"shape"};
    case OpKind::transpose: return {"order"};
    case OpKind::slice: return {"axis", "start", "size", "step"};
    case OpKind::sort: return {"axis", "descending", "size"};
    case OpKind::cumsum:
    case OpKind::concat: return {"axis"};
    case OpKind::gather:
    case OpKind::scatter_add: return {"axis", "checked"};
    case OpKind::mark_sharding: return {"mesh", "spec"};
    case OpKind::all_gather:
    case OpKind::reduce_scatter:
    case OpKind::exchange: return {"ranks"};
    case OpKind::call: return {"sealed"};
    case OpKind::scan:
      return {"cached_bytes", "carries", "length", "native", "on_chip", "reverse", "staged", "xs"};
    case OpKind::parallel:
      return {"cached_bytes", "on_chip", "operand_axes", "parts", "result_axes"};
    case OpKind::check: return {"nan", "text"};
    case OpKind::print: return {"text"};
    default: return {};
  }
}

void verify_region(const Graph& graph, bool in_body) {
  OpVerifier verifier(in_body);
  for (const Op& op : graph.ops()) {
    try {
      verifier.check(graph, op);
    } catch (const Error& error) {
      fail("{}, in\n  {}", error.what(), print(graph, op));
    }
  }
  for (const Value output : graph.outputs()) {
    if (output < 0 || output >= graph.value_count()) fail("output %{} is not defined", output);
  }
}

}  // namespace

void OpVerifier::check(const Graph& graph, const Op& op) {
  if (op.kind == OpKind::composite) return;
  if (op.attributes.entries().empty() && !is_effect(op.kind)) return;
  const auto known = attribute_names(op.kind);
  for (const auto& [name, value] : op.attributes.entries()) {
    if (std::ranges::find(known, name) == known.end()) {
      fail("{} has no attribute '{}'", info(op.kind).name, name);
    }
  }
  if (in_body_ && is_effect(op.kind)) fail("a body may hold no {}", info(op.kind).name);
  if (op.kind != OpKind::store) return;
  if (graph.producer(op.operands[0]) != nullptr) fail("a store's target must be an input");
  is_stored_.resize(graph.value_count());
  if (is_stored_[op.operands[0]]) fail("an input may be stored to only once");
  is_stored_[op.operands[0]] = true;
}

void verify(const Graph& graph) {
  std::vector<const Graph*> pending = {&graph};
  std::set<const Body*> seen;
  while (!pending.empty()) {
    const Graph& region = *pending.back();
    pending.pop_back();
    verify_region(region, /*in_body=*/&region != &graph);
    for (const Op& op : region.ops()) {
      if (op.body && seen.insert(op.body.get()).second) pending.push_back(&op.body->graph);
    }
  }
}

}  // namespace gradatim::ir
