#include <gradatim/ops.h>

#include <algorithm>
#include <functional>

#include "autodiff/backward.h"
#include "autodiff/regions.h"
#include "autodiff/scan_activity.h"
#include "tensor/context.h"
#include "tensor/primitives.h"
#include "tensor/record_scan.h"

namespace gradatim::detail {
namespace {

// The gradient of one step, as the body of the backward scan.
class StepGradient {
 public:
  StepGradient(const PureBody& forward, std::size_t carries, const ScanActivity& activity,
               const std::vector<bool>& wanted)
      : seeds_(forward.outputs.size()) {
    std::vector<Tensor> outputs;
    std::vector<Tensor> seeds;
    for (std::size_t i = 0; i < seeds_.size(); ++i) {
      if (!activity.is_seeded(i)) continue;
      outputs.push_back(forward.outputs[i]);
      seeds.push_back(seeds_[i] = make_leaf(type_of(forward.outputs[i])));
      gates_.add_seed(seeds_[i], activity.kinds_of(i));
    }
    activity.add_switches(gates_);
    // A carry may depend on a wanted input through earlier steps, whatever it started as.
    std::vector<Id> targets;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const Tensor& input = forward.inputs[i];
      if (i < carries ? is_floating(input.dtype()) : wanted[i]) targets.push_back(id_of(input));
    }
    const Backward backward(outputs, seeds, std::move(targets), &gates_);
    for (const Tensor& input : forward.inputs) {
      const Tensor gradient = backward.gradient(id_of(input));
      gradients_.push_back(gradient.defined() ? gates_.finish(id_of(input), gradient) : Tensor());
    }
  }

  // The placeholder for the cotangent of an output. These two may be undefined.
  const Tensor& seed(std::size_t output) const { return seeds_[output]; }
  const Tensor& of_input(std::size_t input) const { return gradients_[input]; }
  const Gates& gates() const { return gates_; }

 private:
  std::vector<Tensor> seeds_, gradients_;
  Gates gates_;
};

// The backward scan. Its carries that start as zeros have undefined operands.
struct Reversal {
  ScanRecording scan;
  // For each of its carries and ys, the forward operand whose gradient it is.
  std::vector<std::size_t> carry_targets, y_targets;
  // The forward carries that end with zeros, where the plain loop gives no gradient.
  std::vector<std::size_t> unreached;
  // By forward operand: for xs that get a gradient at only some positions, which those are.
  std::map<std::size_t, Tensor> masks;
};

Reversal reverse(Node& node, const std::vector<Tensor>& cotangents,
                 const std::vector<bool>& wanted) {
  const PureBody& forward = *node.pure_body;
  const auto carries = static_cast<std::size_t>(node.attributes.integer("carries"));
  const std::size_t first_const = carries + node.attributes.integer("xs");
  const ContextGuard guard({.origin = forward.origin, .op = "grad"});
  const ScanActivity activity(node, cotangents);
  const StepGradient step(forward, carries, activity, wanted);
  context().origin.phase = Phase::backward;

  Reversal reversal{{.length = node.attributes.integer("length"),
                     .reverse = node.attributes.integer("reverse") == 0,
                     .origin = forward.origin}};
  ScanRecording& scan = reversal.scan;
  const auto add_carry = [&](std::size_t target, Tensor first, Tensor placeholder, Tensor next) {
    scan.carries.add(std::move(first), std::move(placeholder));
    scan.next_carries.push_back(std::move(next));
    reversal.carry_targets.push_back(target);
  };

  const std::vector<Tensor> results = results_of(node);
  const std::size_t first_history = results.size() - carries;
  for (std::size_t i = carries; i < results.size(); ++i) {
    // The body does not read the ys, but they tell the passes which scans belong together.
    scan.xs.add(results[i], i < first_history ? make_leaf(type_of(forward.outputs[i]))
                                              : forward.inputs[i - first_history]);
    if (step.seed(i).defined()) scan.xs.add(cotangents[i], step.seed(i));
  }
  for (const auto& [kinds, flag] : step.gates().flags())
    scan.xs.add(activity.positions_of(kinds), flag);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& input = forward.inputs[i];
    const Tensor& gradient = step.of_input(i);
    if (i < carries) {
      if (!activity.reaches_first(i)) reversal.unreached.push_back(i);
      if (!step.seed(i).defined() && !gradient.defined()) continue;
      add_carry(i, cotangents[i], step.seed(i).defined() ? step.seed(i) : make_leaf(type_of(input)),
                gradient.defined() ? gradient : zeros_like(input));
      continue;
    }
    (i < first_const ? scan.xs : scan.consts).add(node.inputs[i], input);
    if (!gradient.defined()) continue;
    if (i < first_const) {
      scan.ys.push_back(gradient);
      reversal.y_targets.push_back(i);
      const StepKinds kinds = step.gates().kinds_of(id_of(input));
      if (!std::ranges::all_of(kinds, std::identity()))
        reversal.masks[i] = activity.positions_of(kinds);
    } else {
      const Tensor total = make_leaf(type_of(input));
      add_carry(i, {}, total, total + gradient);
    }
  }
  return reversal;
}

}  // namespace

std::vector<Tensor> scan_vjp(Node& node, const std::vector<Tensor>& cotangents,
                             const std::vector<bool>& wanted) {
  std::vector<Tensor> gradients(wanted.size());
  if (node.attributes.integer("length") == 0) {
    std::copy_n(cotangents.begin(), node.attributes.integer("carries"), gradients.begin());
    return gradients;
  }
  const Id first_node = next_id();
  auto [scan, targets, y_targets, unreached, masks] = reverse(node, cotangents, wanted);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    Tensor& first = scan.carries.operands[i];
    if (!first.defined()) first = constant(type_of(node.inputs[targets[i]]), 0);
  }
  targets.insert(targets.end(), y_targets.begin(), y_targets.end());

  const std::vector<Tensor> results = record_scan(scan, first_node);
  for (std::size_t i = 0; i < results.size(); ++i) gradients[targets[i]] = results[i];
  for (const std::size_t carry : unreached) gradients[carry] = {};
  // This changes no value. It shows an earlier scan, whose ys these xs are, which of them are used.
  for (const auto& [xs, mask] : masks) {
    const Shape column = with_extent(Shape(gradients[xs].rank(), 1), 0, mask.size(0));
    gradients[xs] = where(reshaped(mask, column), gradients[xs], 0);
  }
  return gradients;
}

}  // namespace gradatim::detail
