#include "compile/trace/replay.h"

#include "autodiff/flow.h"
#include "compile/trace/stand_ins.h"
#include "ir/difference.h"
#include "tensor/random.h"

namespace gradatim::detail {

Replay::Replay(Invocation& invocation, const Leaves& arguments, const Trace::Options& options)
    : purpose_(options.purpose()) {
  Recording recording(invocation, options, &arguments);
  const Tape& tape = *recording.step.tape;
  step_ = {.key = recording.step.key,
           .graph = std::make_shared<const ir::Graph>(tape.graph()),
           .sources = recording.step.sources,
           .stores = recording.step.stores};

  const Ancestry reach = gradient_reach(tape.outputs(), recording.trace.first_node());
  for (std::size_t i = 0; i < tape.inputs().size(); ++i) {
    if (reach.position(node_of(tape.inputs()[i])) >= 0) differentiable_.push_back(i);
  }
  for (const Trace::Differentiation& differentiation : recording.trace.differentiations) {
    history_checks_.emplace_back(differentiation, recording);
  }

  // The tensors of the result stay defined, so that each call can find and rebind them.
  std::vector<Tensor> blanks;
  for (const Tensor* result : recording.results) blanks.push_back(make_leaf(type_of(*result)));
  recording.release(std::move(blanks));
  result_ = invocation.copy_result();
  if (!result_.has_value())
    reject("{}: the step's result must be one that can be copied", purpose_);
  result_signature_ = recording.result_signature;
  has_custom_rule_ = recording.trace.has_custom_rule;
  modes_ = std::make_shared<const Modes>(std::move(recording.trace.modes));
  epoch_ = current_epoch();
}

Hash Replay::key(const Invocation& invocation, const Leaves& arguments) {
  Hasher hasher;
  hasher.add(&invocation.type());
  hasher.add(arguments.signature());
  // A replay cannot rebind modules, state or shared tensors, so their identity is in the key.
  hasher.add(arguments.instance());
  hasher.add(arguments.shared_tensors());
  hasher.add(generator_id());
  hasher.add(context().no_grad);
  return hasher.finish();
}

std::optional<std::string> Replay::difference(const Replay& again) const {
  if (structural_hash(*step_.graph) != structural_hash(*again.step_.graph)) {
    return ir::first_difference(*step_.graph, *again.step_.graph);
  }
  for (std::size_t i = 0; i < step_.sources.size(); ++i) {
    const bool same = std::visit(
        [&]<class T>(const T& was) {
          const T* now = std::get_if<T>(&again.step_.sources[i]);
          if constexpr (std::same_as<T, Tensor>) {
            return now &&
                   (id_of(was) == id_of(*now) || (current_data(was) && have_equal_data(was, *now)));
          } else {
            return now && was == *now;
          }
        },
        step_.sources[i]);
    if (!same) return ir::describe_input(*again.step_.graph, i) + " is another";
  }
  if (result_signature_ != again.result_signature_) return "its result has other numbers or parts";
  return std::nullopt;
}

void Replay::check_against(const Replay& again) const {
  if (const std::optional<std::string> change = difference(again)) {
    reject(
        "{}: the step is not pure: when recorded again, {}. Whatever changes between "
        "calls must be an argument, a Parameter or a Buffer",
        purpose_, *change);
  }
}

bool Replay::keeps_gradient() const {
  std::set<Id> slots;
  for (const StepGraph::Source& source : step_.sources) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source)) slots.insert((*slot)->id);
  }
  // A captured tensor may have been computed from the step's own state.
  std::vector<Tensor> captured;
  for (const std::size_t position : differentiable_) {
    if (const auto* x = std::get_if<Tensor>(&step_.sources[position])) captured.push_back(*x);
  }
  return !has_custom_rule_ &&
         std::ranges::none_of(ids_reached(captured), [&](Id id) { return slots.contains(id); });
}

void Replay::check_history(const std::vector<Lineage>& arguments) const {
  for (const HistoryCheck& check : history_checks_) check.run(arguments);
}

void Replay::check_history(const Leaves& arguments) const {
  if (!history_checks_.empty()) check_history(lineage_of(arguments.places()));
}

std::shared_ptr<const Provenance> Replay::provenance(const std::vector<Tensor>& inputs) const {
  std::vector<Tensor> sources;
  sources.reserve(differentiable_.size());
  for (const std::size_t position : differentiable_) sources.push_back(inputs[position]);
  return provenance_of(sources, next_id());
}

void Replay::set_result(Invocation& invocation, std::span<const Tensor> results) const {
  detail::set_result(invocation, result_, results);
}

}  // namespace gradatim::detail
