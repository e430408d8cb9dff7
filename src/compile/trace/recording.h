#pragma once

#include <gradatim/invocation.h>

#include "compile/run/launch.h"
#include "tensor/capture.h"
#include "tensor/leaves.h"

namespace gradatim::detail {

// One call of a step, recorded but not yet run. Until it runs, no state has changed.
struct Recording {
  // With `arguments`, the recording is for replay: they and all state enter as placeholders.
  Recording(Invocation& invocation, const Trace::Options& given, const Leaves* arguments = nullptr);

  // Lets go of the recorded ops, with `values` or else undefined tensors as the results. A recorded
  // tensor that the user still holds is one more graph break.
  void release(std::vector<Tensor> values = {});

  Trace::Options options;
  Id first_node = 0;
  std::unique_ptr<Tape> tape;
  std::vector<Trace::Break> breaks;
  bool has_custom_rule = false;
  // The first outputs of the graph.
  std::vector<Tensor*> results;
  Hash result_signature;
  // The rest: states that the step made, and that so have no memory to be stored to.
  std::vector<std::shared_ptr<Slot>> created;
  std::vector<Launch::Store> stores;

  // For replay: the ids of the placeholders for the arguments, and the slots that others stand for.
  std::vector<Id> argument_ids;
  std::unordered_map<Id, std::shared_ptr<Slot>> slots;
  std::vector<Trace::Differentiation> differentiations;

 private:
  void call_for_replay(Invocation& invocation, const Leaves& arguments, const Trace& trace);
  void add_assignment(Trace& trace, const Trace::Change& change, Tape::Request& request);

  EscapeChecker escape_checker_;
};

}  // namespace gradatim::detail
