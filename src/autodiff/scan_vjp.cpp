#include <gradatim/ops.h>

#include <algorithm>
#include <optional>

#include "autodiff/backward.h"
#include "autodiff/regions.h"
#include "tensor/context.h"
#include "tensor/primitives.h"
#include "tensor/record_scan.h"

namespace gradatim::detail {
namespace {

// The gradient of one step, as the body of the backward scan.
class StepGradient {
 public:
  StepGradient(const PureBody& forward, std::size_t carries, const std::vector<Tensor>& cotangents,
               const std::vector<bool>& wanted)
      : forward_(forward), seeds_(cotangents.size()) {
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      if (cotangents[i].defined()) add_seed(i);
    }
    // A carry may depend on a wanted input through earlier steps, whatever it started as.
    std::vector<Id> targets;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const Tensor& input = forward.inputs[i];
      if (i < carries ? is_floating(input.dtype()) : wanted[i]) targets.push_back(id_of(input));
    }
    // A carry that gets a gradient passes it to the previous step. Every round but the last adds a
    // carry, so the iteration terminates.
    for (bool grew = true; grew;) {
      grew = false;
      differentiate(targets);
      for (std::size_t i = 0; i < carries; ++i) {
        if (seeds_[i].defined() || !of_input(i).defined()) continue;
        add_seed(i);
        grew = true;
      }
    }
  }

  // The placeholder for the cotangent of an output. These two may be undefined.
  const Tensor& seed(std::size_t output) const { return seeds_[output]; }
  Tensor of_input(std::size_t input) const {
    return backward_->gradient(id_of(forward_.inputs[input]));
  }

 private:
  void add_seed(std::size_t i) { seeds_[i] = make_leaf(type_of(forward_.outputs[i])); }

  void differentiate(const std::vector<Id>& targets) {
    std::vector<Tensor> outputs;
    std::vector<Tensor> seeds;
    for (std::size_t i = 0; i < seeds_.size(); ++i) {
      if (!seeds_[i].defined()) continue;
      outputs.push_back(forward_.outputs[i]);
      seeds.push_back(seeds_[i]);
    }
    backward_.emplace(outputs, seeds, targets);
  }

  const PureBody& forward_;
  std::vector<Tensor> seeds_;
  std::optional<Backward> backward_;
};

// The backward scan. Its carries that start as zeros have undefined operands.
struct Reversal {
  ScanRecording scan;
  // For each of its carries and ys, the forward operand whose gradient it is.
  std::vector<std::size_t> carry_targets, y_targets;
};

Reversal reverse(Node& node, const std::vector<Tensor>& cotangents,
                 const std::vector<bool>& wanted) {
  const PureBody& forward = *node.pure_body;
  const auto carries = static_cast<std::size_t>(node.attributes.integer("carries"));
  const std::size_t first_const = carries + node.attributes.integer("xs");
  const ContextGuard guard({.origin = forward.origin, .op = "grad"});
  const StepGradient step(forward, carries, cotangents, wanted);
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
    if (cotangents[i].defined()) scan.xs.add(cotangents[i], step.seed(i));
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor& input = forward.inputs[i];
    const Tensor gradient = step.of_input(i);
    if (i < carries) {
      if (!step.seed(i).defined()) continue;
      add_carry(i, cotangents[i], step.seed(i), gradient.defined() ? gradient : zeros_like(input));
      continue;
    }
    (i < first_const ? scan.xs : scan.consts).add(node.inputs[i], input);
    if (!gradient.defined()) continue;
    if (i < first_const) {
      scan.ys.push_back(gradient);
      reversal.y_targets.push_back(i);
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
  const Id first_node = next_id();
  auto [scan, targets, y_targets] = reverse(node, cotangents, wanted);
  for (std::size_t i = 0; i < targets.size(); ++i) {
    Tensor& first = scan.carries.operands[i];
    if (!first.defined()) first = constant(type_of(node.inputs[targets[i]]), 0);
  }
  targets.insert(targets.end(), y_targets.begin(), y_targets.end());

  std::vector<Tensor> gradients(wanted.size());
  const std::vector<Tensor> results = record_scan(scan, first_node);
  for (std::size_t i = 0; i < results.size(); ++i) gradients[targets[i]] = results[i];
  return gradients;
}

}  // namespace gradatim::detail
