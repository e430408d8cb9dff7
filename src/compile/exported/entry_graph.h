// One graph of an exported step, and its signature.
#pragma once

#include <gradatim/invocation.h>

#include "compile/exported/tensor_fields.h"
#include "compile/run/options.h"
#include "compile/trace/history_check.h"

namespace gradatim::detail {

struct EntryGraph {
  // Records the call twice, to see that it is pure. Only then does it add to `state`.
  static EntryGraph record(std::string entry, Invocation& invocation,
                           const std::vector<Lineage>& lineage, const StepOptions& options,
                           SharedState& state, TensorFields& fields);
  // Has it read the fields that have turned out to hold tensors which it captured.
  void read_fields(const SharedState& state, TensorFields& fields);
  static EntryGraph restore(const gstep::StoredGraph& stored, ir::Graph graph,
                            const SharedState& state);

  const ir::Graph& graph() const { return *step.graph; }
  // Null if that input is an argument.
  const Slot* slot_at(std::size_t input) const;

  // Under the names that the state has now.
  Signature signature(const SharedState& state) const;

  // For an input that is a random counter, how far the graph advances it. Nothing if it does more
  // than that, as after `manual_seed`.
  std::optional<std::int64_t> draws_from(ir::Value counter) const;

  std::string entry;
  std::vector<TensorSpec> arguments;
  std::vector<TensorSpec> results;
  // Each input is an argument, or a slot of the shared state.
  StepGraph step;
  bool no_gradient = false;
  // By source: the captured tensors that were not known to be fields when it was recorded.
  std::map<std::size_t, Id> captured;
};

}  // namespace gradatim::detail
