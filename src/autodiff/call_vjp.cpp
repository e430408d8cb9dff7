#include <gradatim/checkpoint.h>

#include <numeric>

#include "autodiff/backward.h"
#include "autodiff/regions.h"
#include "tensor/context.h"
#include "tensor/pure_body.h"

namespace gradatim::detail {
namespace {

PureBody::Gradient derive(const PureBody& forward, const std::vector<Tensor>& cotangents,
                          const std::vector<bool>& wanted) {
  // Record in a fresh context, because the body is shared by every call.
  const ContextGuard guard({.origin = forward.origin, .op = "grad"});
  const Id first_node = next_id();
  std::vector<Tensor> inputs = forward.inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> seeds;
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    if (!cotangents[i].defined()) continue;
    outputs.push_back(forward.outputs[i]);
    seeds.push_back(inputs.emplace_back(make_leaf(type_of(cotangents[i]))));
  }
  std::vector<Tensor> repeats = forward.outputs;
  repeats.insert(repeats.end(), forward.repeats.begin(), forward.repeats.end());
  std::vector<Tensor> candidates = forward.inputs;
  candidates.insert(candidates.end(), repeats.begin(), repeats.end());
  std::vector<Id> targets;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i]) targets.push_back(id_of(candidates[i]));
  }

  const Backward backward(outputs, seeds, std::move(targets));
  std::vector<Tensor> gradients;
  std::vector<bool> reached(wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    Tensor gradient = wanted[i] ? backward.gradient(id_of(candidates[i])) : Tensor();
    reached[i] = gradient.defined();
    if (reached[i]) gradients.push_back(std::move(gradient));
  }
  auto body = std::make_shared<PureBody>(std::move(inputs), std::move(gradients), forward.origin,
                                         first_node);
  body->repeats = std::move(repeats);
  return {std::move(body), std::move(reached)};
}

const PureBody::Gradient& gradient_of(const PureBody& forward,
                                      const std::vector<Tensor>& cotangents,
                                      const std::vector<bool>& wanted) {
  std::vector<bool> key = wanted;
  for (const Tensor& cotangent : cotangents) key.push_back(cotangent.defined());
  const std::scoped_lock lock(forward.gradients_mutex);
  const auto found = forward.gradients.find(key);
  if (found != forward.gradients.end()) return found->second;
  return forward.gradients.emplace(key, derive(forward, cotangents, wanted)).first->second;
}

}  // namespace

std::vector<Id> values_in(const Node& call) {
  std::vector<Id> ids(call.types.size());
  std::iota(ids.begin(), ids.end(), call.id);
  ids.insert(ids.end(), call.repeats.begin(), call.repeats.end());
  return ids;
}

std::vector<Tensor> call_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                             const std::vector<bool>& wanted) {
  // A checkpoint's body serves one call, and may hold rules that each backward pass must run.
  const auto [body, reached] = node.kind == ir::OpKind::checkpoint
                                   ? derive(*node.pure_body, cotangents, wanted)
                                   : gradient_of(*node.pure_body, cotangents, wanted);
  std::vector<Tensor> operands;
  operands.reserve(body->inputs.size());
  operands = node.inputs;
  std::ranges::copy_if(cotangents, std::back_inserter(operands), &Tensor::defined);
  Context there = context();
  if (node.kind == ir::OpKind::checkpoint) {
    operands = optimization_barrier(operands);
    there.origin.phase = Phase::recompute;
  }
  const ContextGuard guard(there);
  append_data(*body, operands);
  return scatter_to(reached, record_call(body, std::move(operands), values_in(node)));
}

}  // namespace gradatim::detail
