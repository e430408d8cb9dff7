#pragma once

#include <gradatim/invocation.h>

#include "compile/trace/step_graph.h"
#include "tensor/leaves.h"

namespace gradatim::detail {

// One call of a step, recorded but not yet run. Until it runs, no state has changed.
struct Recording {
  // With `arguments`, the recording is for replay: they and all state enter as placeholders.
  Recording(Invocation& invocation, const Trace::Options& given, const Leaves* arguments = nullptr);

  // Lets go of the recorded ops, with `values` or else undefined tensors as the results. A recorded
  // tensor that the user still holds is one more graph break.
  void release(std::vector<Tensor> values = {});

  Trace trace;
  // Unless this is for replay, its arguments are the inputs of its tape.
  StepGraph step;
  std::vector<Trace::Break> breaks;
  // The first outputs of the graph.
  std::vector<Tensor*> results;
  Hash result_signature;
  // The remaining outputs: states that the step made, which have no memory to store to yet.
  std::vector<std::shared_ptr<Slot>> created;

  // For replay: the ids of the placeholders for the arguments, and the slots that others stand for.
  std::vector<Id> argument_ids;
  Trace::Reads slots;

 private:
  void call_for_replay(Invocation& invocation, const Leaves& arguments);
  void add_assignment(const Trace::Change& change, Tape::Request& request);
  StepGraph::Source source_of(const Tensor& input, std::size_t position) const;
};

}  // namespace gradatim::detail
