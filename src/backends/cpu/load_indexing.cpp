// Commands that walk one axis in an order of their own.
#include "backends/cpu/load.h"
#include "backends/cpu/runtime/cumsum_task.h"
#include "backends/cpu/runtime/index_tasks.h"
#include "backends/cpu/runtime/sort_task.h"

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

SortCall sort_call(const lowering::Sort& sort) {
  const auto& [x, result, axis, descending] = sort;
  auto [rows, along] = lowering::rows_along(axis, x, result);
  return {.tensors = {x.address, result.address},
          .rows = std::move(rows),
          .along = std::move(along),
          .size = result.type.shape[axis],
          .descending = descending,
          .dtype = x.type.dtype};
}

}  // namespace

void legalize_sort(CommandBuilder& out, Command command, const Setting& setting) {
  const SortCall call = sort_call(std::get<lowering::Sort>(command.operation));
  out.add_scratch(command, sort_scratch_bytes(call, setting.threads));
  out.add(std::move(command));
}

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
  auto [rows, along] = lowering::rows_along(axis, x, result);
  CumsumCall call{{x.address, result.address}, std::move(rows), std::move(along), x.type.dtype};
  loader.tasks.push_back(make_cumsum_task(std::move(call), loader.setting.threads));
}

void load(Loader& loader, Command& command, const lowering::Sort& sort) {
  loader.tasks.push_back(
      make_sort_task(sort_call(sort), command.scratch->address, loader.setting.threads));
}

}  // namespace gradatim::cpu
