#include "passes/memory/host_stores.h"

#include <algorithm>

#include "passes/core/builder.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

// An op that can fail stays on the device, which must learn of that before it stores anything.
std::vector<bool> computable_on_host(const ir::Graph& graph, std::span<const ir::Value> inputs) {
  std::vector<bool> found(graph.value_count());
  for (const ir::Value input : inputs) found[input] = true;
  for (const ir::Op& op : graph.ops()) {
    if (may_fail(op) || !std::ranges::all_of(op.operands, [&](ir::Value x) { return found[x]; }))
      continue;
    for (const ir::Value result : op.results) found[result] = true;
  }
  return found;
}

}  // namespace

HostStores split_host_stores(const ir::Graph& graph, const std::vector<bool>& is_on_host) {
  std::vector<ir::Value> host_inputs;
  std::vector<std::size_t> positions(graph.value_count());
  for (std::size_t i = 0; i < is_on_host.size(); ++i) {
    positions[graph.inputs()[i]] = i;
    if (is_on_host[i]) host_inputs.push_back(graph.inputs()[i]);
  }
  const std::vector<bool> is_computable = computable_on_host(graph, host_inputs);

  HostStores split;
  Rewriter device(graph);
  std::vector<ir::Value> downloads;
  // The operands of the host's stores, in pairs.
  std::vector<ir::Value> operands;
  for (const ir::Op& op : graph.ops()) {
    if (op.kind != ir::OpKind::store || !is_computable[op.operands[0]]) {
      device.keep(op);
    } else if (is_computable[op.operands[1]]) {
      operands.insert(operands.end(), op.operands.begin(), op.operands.end());
    } else {
      split.downloaded.push_back(positions[op.operands[0]]);
      downloads.push_back(device[op.operands[1]]);
    }
  }
  split.device = device.finish();
  downloads.insert(downloads.begin(), split.device.outputs().begin(), split.device.outputs().end());
  split.device.set_outputs(std::move(downloads));

  split.host = extract(graph, host_inputs, operands);
  operands = split.host.outputs();
  split.host.set_outputs({});
  for (std::size_t i = 0; i < operands.size(); i += 2)
    split.host.add({ir::OpKind::store, {operands[i], operands[i + 1]}});
  return split;
}

}  // namespace gradatim::passes
