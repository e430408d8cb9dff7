#include "compile/trace/recording.h"

#include "compile/trace/stand_ins.h"

namespace gradatim::detail {

namespace {

Trace::Options for_replay_if(bool is_for_replay, Trace::Options options) {
  options.for_replay = is_for_replay;
  return options;
}

}  // namespace

Recording::Recording(Invocation& invocation, const Trace::Options& given, const Leaves* arguments)
    : trace(for_replay_if(arguments != nullptr, given)) {
  arguments != nullptr ? call_for_replay(invocation, *arguments) : invocation.call();

  Leaves returned("returned by a step", /*keyed=*/false);
  invocation.walk_result(returned);
  if (!returned.shared_tensors().empty()) reject("a step must return its tensors by value");
  results = returned.places();
  result_signature = returned.signature();

  Tape::Request request{.effects = trace.effects(), .first_node = trace.first_node()};
  for (const Tensor* result : results) request.outputs.push_back(*result);
  for (const Trace::Change& change : trace.changes()) add_assignment(change, request);
  step.tape = std::make_shared<const Tape>(std::move(request));
  step.key = step.tape->hash();
  slots = trace.reads();
  breaks = trace.breaks();
  trace.end();

  const std::vector<int> stored_inputs = step.tape->stored_inputs();
  for (std::size_t i = 0; i < step.stores.size(); ++i) step.stores[i].input = stored_inputs[i];
  step.sources.reserve(step.tape->inputs().size());
  for (const Tensor& input : step.tape->inputs())
    step.sources.push_back(source_of(input, step.sources.size()));
}

StepGraph::Source Recording::source_of(const Tensor& input, std::size_t position) const {
  if (!trace.options().for_replay) {
    // Arguments and captured tensors look alike, so all but state may differ in the next call.
    if (node_of(input).role == Role::snapshot) return input;
    return StepGraph::Argument{position};
  }
  if (const auto slot = slots.find(id_of(input)); slot != slots.end()) return slot->second;
  const auto argument = std::ranges::find(argument_ids, id_of(input));
  if (argument == argument_ids.end()) return input;
  return StepGraph::Argument{static_cast<std::size_t>(argument - argument_ids.begin())};
}

void Recording::call_for_replay(Invocation& invocation, const Leaves& arguments) {
  std::vector<Tensor> stand_ins;
  for (const Tensor* place : arguments.places()) {
    argument_ids.push_back(id_of(stand_ins.emplace_back(make_leaf(type_of(*place)))));
  }
  if (!call_with_stand_ins(invocation, arguments, stand_ins)) {
    reject("{}: the step changes an argument, which a replay would not; return the value",
           trace.options().purpose());
  }
  if (trace.rebinds_state) {
    reject(
        "{}: the step moves, swaps or ties a Parameter or Buffer, which a replay would "
        "not; assign their values instead",
        trace.options().purpose());
  }
}

void Recording::add_assignment(const Trace::Change& change, Tape::Request& request) {
  const auto& [slot, before] = change;
  // A state that the function has already destroyed needs no value.
  if (slot.use_count() == 1) return;
  const Tensor& after = slot->current;
  const bool is_new = id_of(before) >= trace.first_node();
  if (is_new && trace.options().for_replay) {
    reject("{}: the step makes a state {}, which a replay would not; make it beforehand",
           trace.options().purpose(), describe(node_of(before).origin));
  }
  if (is_new && !data_of(before)) {
    created.push_back(slot);
    request.outputs.push_back(after);
  } else if (id_of(after) != id_of(before)) {
    step.stores.push_back({.slot = slot});
    request.stores.push_back(
        {trace.read(slot, before), trace.to_store(after), node_of(after).origin});
  }
}

void Recording::release(std::vector<Tensor> values) {
  values.resize(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) *results[i] = std::move(values[i]);
  step.tape.reset();
  step.sources.clear();

  constexpr std::string_view kReason = "a recorded tensor is kept in a plain attribute or variable";
  std::vector<const Tensor*> known;
  for (const std::shared_ptr<Slot>& slot : created) known.push_back(&slot->current);
  for (const auto& [origin, borrows] : trace.escapes(std::move(known))) {
    const ContextGuard guard({.origin = origin});
    if (trace.options().fullgraph) reject_break(kReason);
    if (borrows) {
      reject(
          "{}, and would be computed later, from borrowed memory that may have changed; return it, "
          "keep it in a Buffer, or evaluate it",
          kReason);
    }
    breaks.push_back({kReason, origin});
  }
}

}  // namespace gradatim::detail
