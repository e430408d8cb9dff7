#pragma once

#include <gradatim/compile.h>

#include "compile/executable.h"
#include "tensor/capture.h"
#include "tensor/trace.h"

namespace gradatim::detail {

// One call of a step, recorded but not yet run. Until it runs, no state has changed.
class Recording {
 public:
  Recording(const StepCore::Recorder& record, int threads);

  const Listing& listing() const { return *listing_; }

  // Computes the results, puts them in their places, and makes the assignments.
  void run(const Executable& executable, const Storage& workspace) &&;

 private:
  void add_assignment(const Trace::Change& change, Listing::Request& request);
  void replace_results(const std::vector<StoragePtr>& outputs);

  int threads_;
  Id first_node_ = 0;
  std::unique_ptr<Listing> listing_;
  // The first outputs of the graph.
  std::vector<Tensor*> results_;
  // The rest: states that the step made, and that so have no memory to be stored to.
  std::vector<std::shared_ptr<Slot>> created_;
  // One for each store.
  std::vector<std::shared_ptr<Slot>> stored_;
};

}  // namespace gradatim::detail
