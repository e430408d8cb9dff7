#include "passes/layers/seal.h"

#include <algorithm>

#include "passes/core/rewriter.h"
#include "passes/simplify/inline.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::Value;

// Both bodies may have their own copy of such an op.
bool is_free(const Op& op) {
  return op.kind == ir::OpKind::constant || info(op.kind).op_class == ir::OpClass::view;
}

// The position of the first op that the forward pass does not run.
int end_of_forward_pass(const ir::Graph& graph, std::span<const Value> results) {
  int end = 0;
  const auto include = [&](Value value) { end = std::max(end, graph.position(value) + 1); };
  for (const Value result : results) include(behind_views(graph, result));
  for (const Op& op : graph.ops()) {
    if (op.origin.phase == Phase::forward && !is_free(op)) include(op.result());
  }
  return end;
}

// The values that the ops before `end` make, and that the rest or the gradients need.
std::vector<Value> values_across(const ir::Graph& graph, int end,
                                 std::span<const Value> gradients) {
  std::vector<bool> is_read(graph.value_count());
  for (const Value gradient : gradients) is_read[behind_views(graph, gradient)] = true;
  for (const Op& op : std::span(graph.ops()).subspan(end)) {
    if (is_free(op)) continue;
    for (const Value operand : op.operands) is_read[behind_views(graph, operand)] = true;
  }
  std::vector<Value> across;
  for (const Op& op : std::span(graph.ops()).first(end)) {
    if (is_free(op)) continue;
    std::ranges::copy_if(op.results, std::back_inserter(across),
                         [&](Value x) { return is_read[x]; });
  }
  return across;
}

}  // namespace

std::optional<LayerBodies> cut_layer(const ir::Graph& scheduled, const Stack& stack) {
  const Layer& layer = stack.layers.front();
  if (layer.backward == nullptr) return LayerBodies{.forward = make_body(scheduled)};

  const std::span<const Value> inputs = scheduled.inputs();
  const std::span<const Value> outputs = scheduled.outputs();
  const auto arguments = inputs.first(Layer{layer.forward}.operands().size());
  const auto results = outputs.first(stack.used_results(layer, *layer.forward).size());
  const auto gradients = outputs.subspan(results.size());
  const std::vector<Value> saved =
      values_across(scheduled, end_of_forward_pass(scheduled, results), gradients);

  std::vector<Value> given(results.begin(), results.end());
  given.insert(given.end(), saved.begin(), saved.end());
  const std::vector<bool> is_forward = needed_for(scheduled, given);
  const auto cotangents = inputs.subspan(arguments.size());
  if (given.empty() || std::ranges::any_of(cotangents, [&](Value x) { return is_forward[x]; }))
    return std::nullopt;

  LayerBodies bodies{.forward = make_body(extract(scheduled, arguments, given))};
  const std::vector<bool> is_backward = needed_for(scheduled, gradients, saved);
  std::vector<Value> operands;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_backward[inputs[i]]) continue;
    bodies.kept.push_back(i);
    operands.push_back(inputs[i]);
  }
  // It takes all that the forward body gives, so no pass can drop the checks of indices that it
  // relies on.
  operands.insert(operands.end(), given.begin(), given.end());
  bodies.backward = make_body(extract(scheduled, operands, gradients));
  return bodies;
}

ir::Graph seal_layers(const ir::Graph& recorded, std::span<const SealedStack> stacks) {
  struct Call {
    const SealedStack* sealed = nullptr;
    const Layer* layer = nullptr;
    // Of a forward call, once it is sealed.
    ir::Values results;
  };
  std::vector<Call> calls(recorded.ops().size());
  const auto call_of = [&](const Op& op) -> Call& { return calls[&op - recorded.ops().data()]; };
  for (const SealedStack& sealed : stacks) {
    for (const Layer& layer : sealed.stack.layers) {
      for (const Op* op : layer.calls()) call_of(*op) = {&sealed, &layer};
    }
  }

  const ir::Attributes attributes{{kSealed, std::int64_t{1}}};
  Rewriter out(recorded);
  for (const Op& old : recorded.ops()) {
    auto& [sealed, layer, results] = call_of(old);
    if (sealed == nullptr) {
      out.keep(old);
      continue;
    }
    const auto& [stack, bodies] = *sealed;
    Op op{.kind = ir::OpKind::call, .attributes = attributes, .origin = old.origin};
    if (&old == layer->forward) {
      op.body = bodies.forward;
      for (const Value operand : Layer{&old}.operands()) op.operands.push_back(out[operand]);
    } else {
      op.body = bodies.backward;
      const std::vector<Value> operands = layer->operands();
      for (const std::size_t i : bodies.kept) op.operands.push_back(out[operands[i]]);
      for (const Value given : call_of(*layer->forward).results) op.operands.push_back(given);
    }
    results = out.graph().add(std::move(op)).results;
    const Value* next = results.begin();
    for (const Value used : stack.used_results(*layer, old)) out.bind(used, *next++);
  }
  return out.finish();
}

}  // namespace gradatim::passes
