#include "compile/run/replay.h"

#include "autodiff/flow.h"
#include "compile/trace/stand_ins.h"
#include "ir/difference.h"
#include "tensor/random.h"

namespace gradatim::detail {

Replay::Replay(Invocation& invocation, const Leaves& arguments, const Trace::Options& options)
    : threads_(options.compile.threads), purpose_(options.purpose()) {
  Recording recording(invocation, options, &arguments);
  const Tape& tape = *recording.tape;
  graph_ = tape.graph();
  hash_ = tape.hash();

  const Ancestry reach = gradient_reach(tape.outputs(), recording.first_node);
  for (const Tensor& input : tape.inputs()) {
    if (reach.position(node_of(input)) >= 0) differentiable_.push_back(sources_.size());
    const auto argument = std::ranges::find(recording.argument_ids, id_of(input));
    if (argument != recording.argument_ids.end()) {
      sources_.emplace_back(static_cast<std::size_t>(argument - recording.argument_ids.begin()));
    } else if (const auto slot = recording.slots.find(id_of(input));
               slot != recording.slots.end()) {
      sources_.emplace_back(slot->second);
    } else {
      sources_.emplace_back(input);
    }
  }

  for (const Trace::Differentiation& differentiation : recording.differentiations) {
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
  stores_ = std::move(recording.stores);
  has_custom_rule_ = recording.has_custom_rule;
  epoch_ = current_epoch();
}

Hash Replay::key(const Invocation& invocation, const Leaves& arguments) {
  Hasher hasher;
  hasher.add(&invocation.type());
  hasher.add(arguments.signature());
  // These are bound as they were recorded.
  hasher.add(arguments.instance());
  hasher.add(arguments.shared_tensors());
  hasher.add(generator_id());
  hasher.add(context().no_grad);
  return hasher.finish();
}

std::optional<std::string> Replay::difference(const Replay& again) const {
  if (structural_hash(graph_) != structural_hash(again.graph_)) {
    return ir::first_difference(graph_, again.graph_);
  }
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    const bool same = std::visit(
        [&]<class T>(const T& was) {
          const T* now = std::get_if<T>(&again.sources_[i]);
          if constexpr (std::same_as<T, Tensor>) {
            return now &&
                   (id_of(was) == id_of(*now) || (data_of(was) && have_equal_data(was, *now)));
          } else {
            return now && was == *now;
          }
        },
        sources_[i]);
    if (!same) return ir::describe_input(again.graph_, i) + " is another";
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

std::vector<Tensor> Replay::inputs_for(const Leaves& arguments) const {
  std::vector<Tensor> inputs;
  inputs.reserve(sources_.size());
  for (const Source& source : sources_) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source)) {
      inputs.push_back((*slot)->current);
    } else if (const auto* position = std::get_if<std::size_t>(&source)) {
      inputs.push_back(*arguments.places()[*position]);
    } else {
      inputs.push_back(std::get<Tensor>(source));
    }
  }
  return inputs;
}

bool Replay::keeps_gradient() const {
  std::set<Id> slots;
  for (const Source& source : sources_) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source)) slots.insert((*slot)->id);
  }
  // A captured tensor may have been computed from the step's own state.
  std::vector<Tensor> captured;
  for (const std::size_t position : differentiable_) {
    if (const auto* x = std::get_if<Tensor>(&sources_[position])) captured.push_back(*x);
  }
  return !has_custom_rule_ &&
         std::ranges::none_of(ids_reached(captured), [&](Id id) { return slots.contains(id); });
}

void Replay::check_history(const std::vector<Lineage>& arguments) const {
  for (const HistoryCheck& check : history_checks_) check.run(arguments);
}

void Replay::run(const Executable& executable, Invocation& invocation, Leaves arguments,
                 const Storage& workspace, std::span<backends::Time> times) const {
  if (!history_checks_.empty()) check_history(lineage_of(arguments.places()));
  std::vector<Tensor> inputs = inputs_for(arguments);
  Launch launch(executable, inputs, threads_);
  std::vector<Tensor> sources;
  sources.reserve(differentiable_.size());
  for (const std::size_t position : differentiable_) sources.push_back(inputs[position]);
  const std::vector<Tensor> results =
      launch.results(executable, launch.outputs.size(), provenance_of(sources, next_id()));

  inputs.clear();
  sources.clear();
  arguments = Leaves("", /*keyed=*/false);
  launch.run(executable, stores_, workspace, times);
  set_result(invocation, result_, results);
}

}  // namespace gradatim::detail
