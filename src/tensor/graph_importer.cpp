#include "tensor/graph_importer.h"

#include <algorithm>

#include "ir/scan.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

// The carries that the body must also yield, as `record_scan` has it, unless it does so already.
std::size_t carries_to_stack(const ir::Op& op) {
  if (op.kind != ir::OpKind::scan) return 0;
  const ir::Scan scan = ir::Scan::of(op);
  const std::vector<ir::Value> carries = scan.inputs().carries;
  const std::vector<ir::Value> ys = scan.outputs().ys;
  const bool has_them = ys.size() >= carries.size() &&
                        std::ranges::equal(std::span(ys).last(carries.size()), carries);
  return has_them ? 0 : carries.size();
}

// The ops of a composite's body have no line or scope, and belong to the op that they stand for.
ir::Origin origin_for(const ir::Op& op) {
  const bool placed = !op.origin.file.empty() || !op.origin.scope.empty();
  return placed ? op.origin : context().origin;
}

}  // namespace

std::vector<Tensor> GraphImporter::copy(const ir::Op& op, std::vector<Tensor> operands) {
  return results_of(node_of(record(op.kind, std::move(operands), op.attributes, op.body)));
}

std::vector<Tensor> GraphImporter::import(const ir::Graph& graph, const std::vector<Tensor>& inputs,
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

std::vector<Tensor> GraphImporter::import_differentiable(const ir::Graph& graph,
                                                         const std::vector<Tensor>& inputs,
                                                         const Translate& effect) {
  const ir::Origin caller = context().origin;
  return import(graph, inputs, [&](const ir::Op& op, std::vector<Tensor> operands) {
    context().origin = within(caller, op.origin);
    context().no_grad |= op.no_grad;
    if (is_effect(op.kind)) return effect(op, std::move(operands));
    if (op.body && op.kind != ir::OpKind::composite) return import_region(op, std::move(operands));
    return copy(op, std::move(operands));
  });
}

std::vector<Tensor> GraphImporter::import_region(const ir::Op& op, std::vector<Tensor> operands) {
  std::shared_ptr<const PureBody> body = body_for(op);
  if (op.kind != ir::OpKind::scan)
    return record_call(std::move(body), std::move(operands), {}, op.kind);

  const Tensor scan = record(op.kind, std::move(operands), op.attributes, body->graph);
  node_of(scan).pure_body = std::move(body);
  std::vector<Tensor> results = results_of(node_of(scan));
  results.resize(op.results.size());
  return results;
}

std::shared_ptr<const PureBody> GraphImporter::body_for(const ir::Op& op) {
  const std::size_t stacked = carries_to_stack(op);
  Hasher hasher;
  hasher.add(op.body->hash);
  hasher.add(op.body->origins);
  hasher.add(stacked);
  const Hash key = hasher.finish();
  std::unique_lock lock(mutex_);
  if (const auto found = bodies_.find(key); found != bodies_.end()) return found->second;
  lock.unlock();

  // Record in a fresh context, because the body is shared by every call.
  const ContextGuard guard({.origin = context().origin});
  std::vector<Tensor> inputs = placeholders(op.body->graph);
  std::vector<Tensor> outputs = import_differentiable(op.body->graph, inputs);
  std::copy_n(inputs.begin(), stacked, std::back_inserter(outputs));
  auto body =
      std::make_shared<const PureBody>(std::move(inputs), std::move(outputs), context().origin);

  lock.lock();
  return bodies_.emplace(key, std::move(body)).first->second;
}

}  // namespace gradatim::detail
