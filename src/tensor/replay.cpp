#include "tensor/replay.h"

#include <algorithm>

#include "tensor/primitives.h"

namespace gradatim {
namespace detail {
namespace {

// The ops of a composite's body have no line or scope, and belong to the op that they stand for.
ir::Origin origin_for(const ir::Op& op) {
  const bool placed = !op.origin.file.empty() || !op.origin.scope.empty();
  return placed ? op.origin : context().origin;
}

}  // namespace

std::vector<Tensor> record_again(const ir::Op& op, std::vector<Tensor> operands) {
  return results_of(node_of(record(op.kind, std::move(operands), op.attributes, op.body)));
}

std::vector<Tensor> replay_with(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                                const Translate& translate) {
  std::vector<Tensor> tensors(graph.value_count());
  const auto bind = [&](const std::vector<ir::Value>& values, const std::vector<Tensor>& to) {
    const auto fits = [&](ir::Value v, const Tensor& x) { return graph.type(v) == type_of(x); };
    if (!std::ranges::equal(values, to, fits)) reject("the tensors do not match the graph's types");
    for (std::size_t i = 0; i < values.size(); ++i) tensors[values[i]] = to[i];
  };
  const auto lookup = [&](const std::vector<ir::Value>& values) {
    std::vector<Tensor> found;
    found.reserve(values.size());
    for (const ir::Value value : values) found.push_back(tensors[value]);
    return found;
  };

  bind(graph.inputs(), inputs);
  for (const ir::Op& op : graph.ops()) {
    Context inner = context();
    inner.origin = origin_for(op);
    inner.op = ir::info(op.kind).name;
    const ContextGuard guard(inner);
    bind(op.results, translate(op, lookup(op.operands)));
  }
  return lookup(graph.outputs());
}

std::vector<Tensor> placeholders(const ir::Graph& graph) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs().size());
  for (const ir::Value input : graph.inputs()) inputs.push_back(make_leaf(graph.type(input)));
  return inputs;
}

}  // namespace detail

std::vector<Tensor> replay(const ir::Graph& graph, const std::vector<Tensor>& inputs) {
  return detail::replay_with(graph, inputs, detail::record_again);
}

}  // namespace gradatim
