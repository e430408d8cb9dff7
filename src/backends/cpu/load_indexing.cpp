// Commands that walk one axis in an order of their own.
#include "backends/cpu/load.h"
#include "backends/cpu/runtime/cumsum_task.h"
#include "backends/cpu/runtime/index_tasks.h"

namespace gradatim::cpu {
namespace {

IndexedCall indexed_call(const Command& command, const std::array<View, 3>& tensors, int axis) {
  const auto& [table, indices, elements] = tensors;
  Loops loops = loops_over(indices.type.shape, tensors);
  loops[axis].strides[0] = 0;
  return {.tensors = {table.address, indices.address, elements.address},
          .loops = coalesce(loops),
          .dtype = table.type.dtype,
          .axis_extent = table.type.shape[axis],
          .axis_stride = table.strides[axis],
          .origin = command.origin};
}

}  // namespace

void load(Loader& loader, Command& command, const lowering::Gather& gather) {
  IndexedCall call =
      indexed_call(command, {gather.table, gather.indices, gather.result}, gather.axis);
  loader.tasks.push_back(make_gather_task(std::move(call), loader.setting.threads));
}

void load(Loader& loader, Command& command, const lowering::ScatterAdd& scatter) {
  loader.tasks.push_back(make_scatter_add_task(
      indexed_call(command, {scatter.table, scatter.indices, scatter.updates}, scatter.axis)));
}

void load(Loader& loader, Command& /*command*/, const lowering::Cumsum& cumsum) {
  const auto& [x, result, axis] = cumsum;
  Loops rows = loops_over(x.type.shape, std::array{x, result});
  CumsumCall call{
      .tensors = {x.address, result.address}, .along = rows[axis], .dtype = x.type.dtype};
  rows.erase(rows.begin() + axis);
  call.rows = coalesce(rows);
  loader.tasks.push_back(make_cumsum_task(std::move(call), loader.setting.threads));
}

}  // namespace gradatim::cpu
