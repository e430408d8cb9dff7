// One graph of an exported step, and where each of its inputs comes from.
#pragma once

#include <gradatim/invocation.h>

#include "compile/exported/shared_state.h"
#include "compile/trace/history_check.h"

namespace gradatim::detail {

struct EntryGraph {
  // A position among the arguments, or in the shared state.
  struct Source {
    bool is_argument;
    std::size_t position;
  };

  // Records the call twice, to see that it is pure. Only then does it add to `state`.
  static EntryGraph record(std::string entry, Invocation& invocation,
                           const std::vector<Lineage>& lineage, Trace::Options options,
                           SharedState& state);
  static EntryGraph restore(const gstep::StoredGraph& stored, ir::Graph graph,
                            const SharedState& state);

  // Under the names that the state has now.
  Signature signature(const SharedState& state) const;

  // For an input that is a random counter, how far the graph advances it. Nothing if it does more
  // than that, as after `manual_seed`.
  std::optional<std::int64_t> draws_from(ir::Value counter) const;

  std::string entry;
  std::vector<TensorSpec> arguments;
  std::vector<TensorSpec> results;
  ir::Graph graph;
  std::vector<Source> sources;
  bool no_gradient = false;
};

}  // namespace gradatim::detail
