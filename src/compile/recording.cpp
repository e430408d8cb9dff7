#include "compile/recording.h"

#include "autodiff/flow.h"
#include "compile/compute.h"

namespace gradatim::detail {
namespace {

// Whether nobody could see `data` change but the slot. The caller holds the second reference.
bool can_overwrite(const Slot& slot, const StoragePtr& data) {
  return Access::node(slot.current).use_count() == 1 && data.use_count() == 2 && data->owned();
}

void commit(Slot& slot, StoragePtr data) {
  slot.current = make_snapshot(slot, type_of(slot.current), std::move(data));
}

}  // namespace

Recording::Recording(const StepCore::Recorder& record, int threads) : threads_(threads) {
  const Trace trace(threads);
  first_node_ = trace.first_node();
  results_ = record();
  std::erase_if(results_, [](const Tensor* result) { return !result->defined(); });

  Listing::Request request{.first_node = first_node_};
  for (const Tensor* result : results_) request.outputs.push_back(*result);
  for (const Trace::Change& change : trace.changes()) add_assignment(change, request);
  listing_ = std::make_unique<Listing>(std::move(request));
}

void Recording::add_assignment(const Trace::Change& change, Listing::Request& request) {
  const auto& [slot, before] = change;
  // A state that the function has already destroyed needs no value.
  if (slot.use_count() == 1) return;
  const Tensor& after = slot->current;
  if (id_of(before) >= first_node_ && !data_of(before)) {
    created_.push_back(slot);
    request.outputs.push_back(after);
  } else if (id_of(after) != id_of(before)) {
    stored_.push_back(slot);
    request.stores.push_back({before, after, node_of(after).origin});
  }
}

void Recording::replace_results(const std::vector<StoragePtr>& outputs) {
  const auto first = listing_->outputs().begin();
  const auto provenance = provenance_of({first, first + std::ssize(results_)}, first_node_);
  for (std::size_t i = 0; i < results_.size(); ++i) {
    Tensor& result = *results_[i];
    result = make_leaf(type_of(result), outputs[i]);
    node_of(result).provenance = provenance;
  }
}

void Recording::run(const Executable& executable, const Storage& workspace) && {
  std::vector<StoragePtr> inputs = compute(listing_->inputs(), threads_);
  const std::vector<StoragePtr> outputs = executable.allocate_outputs();
  const std::vector<int> stored_inputs = listing_->stored_inputs();

  // With the recorded ops gone, whatever still refers to a state's old value is the user's.
  replace_results(outputs);
  listing_.reset();
  for (std::size_t i = 0; i < stored_.size(); ++i) {
    StoragePtr& data = inputs[stored_inputs[i]];
    if (!can_overwrite(*stored_[i], data)) data = copy_of(*data);
  }

  executable.run(inputs, outputs, workspace);
  for (std::size_t i = 0; i < stored_.size(); ++i) commit(*stored_[i], inputs[stored_inputs[i]]);
  for (std::size_t i = 0; i < created_.size(); ++i) {
    commit(*created_[i], outputs[results_.size() + i]);
  }
}

}  // namespace gradatim::detail
