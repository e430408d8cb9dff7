// The public ways to ask for a gradient, and to stop one.
#include <fmt/format.h>
#include <gradatim/autodiff.h>

#include <unordered_set>

#include "autodiff/backward.h"
#include "autodiff/flow.h"
#include "tensor/omissions.h"
#include "tensor/primitives.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

// Lasts until the enclosing Call ends.
void begin_backward_phase() { context().origin.phase = Phase::backward; }

// A gradient stops at a placeholder, even if the tensor behind it depends on a target. A body
// checks for that here; a replay checks each call's arguments.
Backward differentiate(const std::vector<Tensor>& outputs, const std::vector<Tensor>& cotangents,
                       std::vector<Id> targets) {
  const Context& current = context();
  Trace* trace = Trace::current();
  if (current.region != nullptr) {
    for (const Id target : targets) current.region->check_gradient_target(target);
  } else if (current.escape_checker != nullptr && trace->options().for_replay) {
    trace->differentiations.push_back({targets, ids_reached(outputs), current.origin});
  }
  return {outputs, cotangents, std::move(targets)};
}

void check_floating(const Tensor& x) {
  if (!is_floating(x.dtype())) reject("{} has no gradient: it is not floating-point", describe(x));
}

// Each of `xs` has one direction, of its own type.
void check_alike(const std::vector<Tensor>& xs, std::string_view noun,
                 const std::vector<Tensor>& directions, std::string_view direction) {
  if (xs.size() != directions.size())
    reject("there are {} {}s for {} {}s", directions.size(), direction, xs.size(), noun);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (type_of(xs[i]) != type_of(directions[i])) {
      reject("{} {} is {}, but its {} is {}", noun, i, describe(xs[i]), direction,
             describe(directions[i]));
    }
  }
}

// Rejects a gradient for a state that was assigned after the loss read it: the result would be
// zeros.
void check_not_reassigned(std::vector<Id> unreached_slots, const std::vector<Tensor>& outputs) {
  if (unreached_slots.empty()) return;
  std::ranges::sort(unreached_slots);
  const auto is_unreached = [&](Id id) { return std::ranges::binary_search(unreached_slots, id); };
  if (std::ranges::any_of(ids_reached(outputs), is_unreached)) {
    reject(
        "the loss used another value of this parameter or buffer; take the gradient before "
        "assigning to it, or with grad(loss, parameter)");
  }
}

// A tensor or a state that no gradient reached.
struct Unreached {
  Id id;
  std::string name;
};

// Zeros are the gradient of what the outputs depend on through a step function or `stop_gradient`.
// For anything else they would hide a mistake.
void check_used(const std::vector<Unreached>& targets, const std::vector<Tensor>& outputs) {
  if (targets.empty()) return;
  const std::unordered_set<Id> sources = sources_of(outputs, NoGradOps::skip);
  for (const auto& [id, name] : targets) {
    if (sources.contains(id)) continue;
    if (sources_of(outputs, NoGradOps::follow).contains(id)) {
      reject(
          "the result was computed from {} only under NoGrad; end the NoGrad before computing it, "
          "or pass {{.allow_unused = true}} for zeros",
          name);
    }
    const Trace* trace = Trace::current();
    reject(
        "the result was not computed from {}{}. Ask for the very tensor that went into it, and not "
        "a slice or a copy, or pass {{.allow_unused = true}} for zeros",
        name,
        trace != nullptr && trace->options().for_replay
            ? ", unless it was computed outside the step, which a replay does not see"
            : "");
  }
}

void check_not_hidden_by_no_grad(const std::unordered_set<Id>& slots, const Tensor& loss) {
  const auto uses_any = [&](NoGradOps no_grad_ops) {
    const std::unordered_set<Id> sources = sources_of({loss}, no_grad_ops);
    return std::ranges::any_of(slots, [&](Id id) { return sources.contains(id); });
  };
  if (uses_any(NoGradOps::follow) && !uses_any(NoGradOps::skip)) {
    reject(
        "no parameter has a gradient, since the loss used them only under NoGrad; end the NoGrad "
        "before training");
  }
}

Tensor seed_for(const Tensor& loss) {
  if (loss.numel() != 1 || !is_floating(loss.dtype())) {
    reject("the loss is {}, but must be one floating-point number; reduce it, or use vjp",
           describe(loss));
  }
  begin_backward_phase();
  return constant(type_of(loss), 1);
}

}  // namespace

std::vector<Tensor> vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& cotangents, const GradOptions& options,
                        Site site) {
  const Call call("vjp", site);
  check_alike(outputs, "output", cotangents, "cotangent");
  std::vector<Id> targets;
  targets.reserve(xs.size());
  for (const Tensor& x : xs) {
    check_floating(x);
    targets.push_back(id_of(x));
  }

  begin_backward_phase();
  const Backward backward = differentiate(outputs, cotangents, std::move(targets));
  std::vector<Tensor> gradients;
  gradients.reserve(xs.size());
  std::vector<Id> unreached_slots;
  std::vector<Unreached> unreached;
  for (const Tensor& x : xs) {
    const Tensor gradient = backward.gradient(id_of(x));
    if (!gradient.defined() && node_of(x).role == Role::snapshot) {
      unreached_slots.push_back(node_of(x).slot);
    }
    if (!gradient.defined() && !options.allow_unused) {
      const std::string position =
          xs.size() > 1 ? fmt::format(" at position {}", gradients.size()) : "";
      unreached.push_back({id_of(x), "the tensor " + describe(x) + position});
    }
    gradients.push_back(gradient.defined() ? gradient : constant(type_of(x), 0));
  }
  check_not_reassigned(std::move(unreached_slots), outputs);
  check_used(unreached, outputs);
  return gradients;
}

std::vector<Tensor> jvp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& tangents, const GradOptions& options,
                        Site site) {
  const Call call("jvp", site);
  check_alike(xs, "input", tangents, "tangent");
  // `vjp` is linear in these, so their values do not matter, and are never computed with.
  std::vector<Tensor> cotangents;
  for (const Tensor& output : outputs) {
    check_floating(output);
    cotangents.push_back(constant(type_of(output), 1));
  }
  const std::vector<Tensor> gradients = [&] {
    Context differentiable = context();
    differentiable.no_grad = false;
    const ContextGuard guard(differentiable);
    return vjp(outputs, xs, cotangents, options);
  }();
  return vjp(gradients, cotangents, tangents, {.allow_unused = true});
}

std::vector<Tensor> grad(const Input& loss, const std::vector<Tensor>& xs,
                         const GradOptions& options) {
  const Call call("grad", loss.site);
  return vjp({loss}, xs, {seed_for(loss)}, options);
}

Tensor grad(const Input& loss, const Tensor& x, const GradOptions& options) {
  return grad(loss, std::vector{x}, options)[0];
}

Tensor grad(const Input& loss, const State& state, const GradOptions& options) {
  const Call call("grad", loss.site);
  const Tensor value = state.value();
  check_floating(value);
  Tensor gradient = differentiate({loss}, {seed_for(loss)}, {state.id()}).gradient(state.id());
  if (gradient.defined()) return gradient;
  if (!options.allow_unused) check_used({{state.id(), "the state " + describe(value)}}, {loss});
  return constant(type_of(value), 0);
}

Gradients grad(const Input& loss, const std::vector<Parameter*>& parameters) {
  const Call call("grad", loss.site);
  Gradients gradients;
  std::unordered_set<Id> slots;
  for (Parameter* parameter : parameters) {
    if (parameter == nullptr) reject("a parameter is a null pointer");
    if (!parameter->defined() || parameter->frozen()) continue;
    if (slots.insert(parameter->id()).second) gradients.push_back({.parameter = parameter});
  }

  const Backward backward = differentiate({loss}, {seed_for(loss)}, {slots.begin(), slots.end()});
  for (auto& [parameter, value] : gradients) value = backward.gradient(parameter->id());
  std::erase_if(gradients, [](const Gradient& gradient) { return !gradient.value.defined(); });
  if (gradients.empty()) check_not_hidden_by_no_grad(slots, loss);
  return gradients;
}

void detail::check_lists_all(Branch& module, const Input& loss) {
  const Call call("grad", loss.site);
  check_no_strays(module, [&] { return ids_reached({loss}); });
}

Tensor stop_gradient(const Input& x) {
  const Call call("stop_gradient", x.site);
  return record(ir::OpKind::stop_gradient, {x});
}

NoGrad::NoGrad() : previous_(std::exchange(context().no_grad, true)) {}

NoGrad::~NoGrad() { context().no_grad = previous_; }

}  // namespace gradatim
