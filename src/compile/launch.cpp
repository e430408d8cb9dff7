#include "compile/launch.h"

#include "compile/compute.h"

namespace gradatim::detail {
namespace {

// Whether nobody could see `data` change but the slot. The caller holds the second reference.
bool can_overwrite(const Slot& slot, const StoragePtr& data) {
  return Access::node(slot.current).use_count() == 1 && data.use_count() == 2 && data->owned();
}

}  // namespace

Launch::Launch(const Executable& executable, const std::vector<Tensor>& tensors, int threads,
               std::vector<StoragePtr> destinations)
    : inputs(compute(tensors, {.threads = threads})),
      outputs(destinations.empty() ? executable.allocate_outputs() : std::move(destinations)) {}

std::vector<Tensor> Launch::results(const Executable& executable, std::size_t count,
                                    const std::shared_ptr<const Provenance>& provenance) const {
  const ir::Graph& graph = executable.recorded();
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    tensors.push_back(make_leaf(graph.type(graph.outputs()[i]), outputs[i]));
    node_of(tensors.back()).provenance = provenance;
  }
  return tensors;
}

void Launch::run(const Executable& executable, std::span<const Store> stores,
                 const Storage& workspace, std::span<runtime::Time> times) {
  for (const auto& [slot, input] : stores) {
    if (!can_overwrite(*slot, inputs[input])) inputs[input] = copy_of(*inputs[input]);
  }
  executable.run(inputs, outputs, workspace, times);
  for (const auto& [slot, input] : stores) commit(*slot, inputs[input]);
}

void commit(Slot& slot, StoragePtr data) {
  slot.current = make_snapshot(slot.id, type_of(slot.current), std::move(data));
}

}  // namespace gradatim::detail
