#include "compile/trace/recording.h"

#include "compile/trace/stand_ins.h"

namespace gradatim::detail {

Recording::Recording(Invocation& invocation, const Trace::Options& given, const Leaves* arguments)
    : options(given) {
  options.for_replay = arguments != nullptr;
  Trace trace(options, escape_checker_);
  first_node = trace.first_node();
  arguments != nullptr ? call_for_replay(invocation, *arguments, trace) : invocation.call();

  Leaves returned("returned by a step", /*keyed=*/false);
  invocation.walk_result(returned);
  if (!returned.shared_tensors().empty()) reject("a step must return its tensors by value");
  results = returned.places();
  result_signature = returned.signature();

  Tape::Request request{.effects = trace.effects(), .first_node = first_node};
  for (const Tensor* result : results) request.outputs.push_back(*result);
  for (const Trace::Change& change : trace.changes()) add_assignment(trace, change, request);
  tape = std::make_unique<Tape>(std::move(request));

  const std::vector<int> stored_inputs = tape->stored_inputs();
  for (std::size_t i = 0; i < stores.size(); ++i) stores[i].input = stored_inputs[i];
  for (const auto& [id, read] : trace.reads()) slots.emplace(id_of(read.before), read.slot);
  breaks = trace.breaks();
  has_custom_rule = trace.has_custom_rule;
  differentiations = std::move(trace.differentiations);
}

void Recording::call_for_replay(Invocation& invocation, const Leaves& arguments,
                                const Trace& trace) {
  std::vector<Tensor> stand_ins;
  for (const Tensor* place : arguments.places()) {
    argument_ids.push_back(id_of(stand_ins.emplace_back(make_leaf(type_of(*place)))));
  }
  if (!call_with_stand_ins(invocation, arguments, stand_ins)) {
    reject("{}: the step changes an argument, which a replay would not; return the value",
           options.purpose());
  }
  if (trace.rebinds_state) {
    reject(
        "{}: the step moves, swaps or ties a Parameter or Buffer, which a replay would "
        "not; assign their values instead",
        options.purpose());
  }
}

void Recording::add_assignment(Trace& trace, const Trace::Change& change, Tape::Request& request) {
  const auto& [slot, before] = change;
  // A state that the function has already destroyed needs no value.
  if (slot.use_count() == 1) return;
  const Tensor& after = slot->current;
  const bool is_new = id_of(before) >= first_node;
  if (is_new && options.for_replay) {
    reject("{}: the step makes a state {}, which a replay would not; make it beforehand",
           options.purpose(), describe(node_of(before).origin));
  }
  if (is_new && !data_of(before)) {
    created.push_back(slot);
    request.outputs.push_back(after);
  } else if (id_of(after) != id_of(before)) {
    stores.push_back({.slot = slot});
    request.stores.push_back(
        {trace.read(slot, before), trace.to_store(after), node_of(after).origin});
  }
}

void Recording::release(std::vector<Tensor> values) {
  values.resize(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) *results[i] = std::move(values[i]);
  tape.reset();

  constexpr std::string_view kReason = "a recorded tensor is kept in a plain attribute or variable";
  std::vector<const Tensor*> known;
  for (const std::shared_ptr<Slot>& slot : created) known.push_back(&slot->current);
  for (const ir::Origin& origin : escape_checker_.escapes(known)) {
    const ContextGuard guard({.origin = origin});
    if (options.fullgraph) reject_break(kReason);
    breaks.push_back({kReason, origin});
  }
}

}  // namespace gradatim::detail
