#include "compile/run/launch.h"

#include "compile/run/compute.h"
#include "compile/run/parts.h"

namespace gradatim::detail {
namespace {

// Whether nobody could see `data` change but the slot. The caller holds the second reference.
bool can_overwrite(const Slot& slot, const StoragePtr& data) {
  return Access::node(slot.current).use_count() == 1 && data.use_count() == 2 && data->owned();
}

std::vector<StoragePtr> data_for(const ProgramOptions& program, const std::vector<Tensor>& tensors,
                                 int threads) {
  if (!program.communicator) return compute(tensors, {.threads = threads});
  // One at a time, so that only one tensor is ever whole that should not be.
  std::vector<StoragePtr> data;
  for (const Tensor& x : tensors) {
    data.push_back(program.shardings[data.size()].is_sharded
                       ? part_of(x, program.communicator)
                       : compute({x}, {.threads = threads}).front());
  }
  return data;
}

}  // namespace

Launch::Launch(const Executable& executable, const std::vector<Tensor>& tensors, int threads,
               std::vector<StoragePtr> destinations)
    : inputs(data_for(executable.options(), tensors, threads)),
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
                 const Storage& workspace, std::span<backends::Time> times) {
  for (const auto& [slot, input] : stores) {
    if (!can_overwrite(*slot, inputs[input])) inputs[input] = copy_of(*inputs[input]);
  }
  executable.run(inputs, outputs, workspace, times);
  const ProgramOptions& options = executable.options();
  for (const auto& [slot, input] : stores) {
    const bool is_part = options.communicator && options.shardings[input].is_sharded;
    commit(*slot, inputs[input], is_part ? options.communicator : nullptr);
  }
}

void commit(Slot& slot, StoragePtr data, const distributed::CommunicatorPtr& ranks) {
  slot.current = make_snapshot(slot.id, type_of(slot.current), ranks ? nullptr : data);
  if (ranks) node_of(slot.current).part = {ranks, std::move(data)};
}

}  // namespace gradatim::detail
