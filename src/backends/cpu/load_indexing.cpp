// Commands that walk one axis in an order of their own.
#include <algorithm>
#include <numeric>

#include "backends/cpu/load.h"
#include "backends/cpu/runtime/cumsum_task.h"
#include "backends/cpu/runtime/index_tasks.h"
#include "backends/cpu/runtime/sort_task.h"
#include "base/storage.h"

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

IndexedCall scatter_call(const Command& command) {
  const auto& scatter = std::get<lowering::ScatterAdd>(command.operation);
  return indexed_call(command, {scatter.table, scatter.indices, scatter.updates}, scatter.axis);
}

// How many copies of a small table are worth having, each for one thread's share of the updates.
int count_table_copies(const Command& command, int threads) {
  // Zeroing the copies and adding them up are two more stages.
  constexpr std::int64_t kLeastUpdates = 128 << 10;
  constexpr std::int64_t kUpdatesPerElement = 4;
  const auto& scatter = std::get<lowering::ScatterAdd>(command.operation);
  const ir::Type& updates = scatter.updates.type;
  const int copies = count_parts(updates.numel(), updates.shape[scatter.axis], threads);
  const bool gains = updates.numel() >= kLeastUpdates && scatter.table.type.numel() > 0 &&
                     updates.numel() / scatter.table.type.numel() >= kUpdatesPerElement * copies &&
                     !has_slices_for(scatter_call(command), threads);
  return gains ? copies : 1;
}

// On a new first axis. No two share a cache line.
View zeroed_copies(CommandBuilder& out, const ir::Type& table, int copies) {
  const View padded = out.temporary({table.dtype, {copies, round_up(table.numel(), kAlignment)}});
  out.copy(out.constant(padded.type, ir::zero_of(table.dtype)), padded);
  Shape shape = table.shape;
  shape.insert(shape.begin(), copies);
  return *padded.sliced(1, 0, table.numel(), 1).reshaped(shape);
}

void add_copies_to(CommandBuilder& out, const View& copies, View table) {
  table.type.shape.insert(table.type.shape.begin(), 1);
  table.strides.insert(table.strides.begin(), 0);
  const DType dtype = table.type.dtype;
  lowering::Kernel kernel;
  const int sum = kernel.apply(ir::OpKind::reduce_sum, {kernel.load(0, dtype)});
  kernel.store(kernel.apply(ir::OpKind::add, {kernel.load(1, dtype, /*per_row=*/true), sum}), 2);
  out.add(lowering::LoopNest{std::move(kernel), copies.type.shape, 0, {copies, table, table}},
          "scatter_add, totals", copies.type.numel());
}

CumsumCall cumsum_call(const lowering::Cumsum& cumsum) {
  const auto& [x, result, axis] = cumsum;
  auto [rows, along] = lowering::rows_along(axis, x, result);
  return {{x.address, result.address}, std::move(rows), std::move(along), x.type.dtype};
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

void legalize_scatter_add(CommandBuilder& out, Command command, const Setting& setting) {
  const int copies = count_table_copies(command, setting.threads);
  if (copies == 1) {
    out.add(std::move(command));
    return;
  }
  auto& scatter = std::get<lowering::ScatterAdd>(command.operation);
  const int axis = scatter.axis;
  const std::int64_t extent = scatter.indices.type.shape[axis];
  const std::int64_t length = extent / copies;
  // The chunks' own axis comes first.
  ir::Integers order(scatter.indices.type.rank() + 1);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  const auto in_chunks = [&](const View& x) {
    return x.in_chunks(axis, 0, copies, length).transposed(order);
  };
  const View tables = zeroed_copies(out, scatter.table.type, copies);
  out.add(lowering::ScatterAdd{tables, in_chunks(scatter.indices), in_chunks(scatter.updates),
                               axis + 1, scatter.has_checked},
          "scatter_add, in chunks");
  add_copies_to(out, tables, scatter.table);
  if (extent % copies == 0) return;
  for (View* left : {&scatter.indices, &scatter.updates})
    *left = left->sliced(axis, copies * length, extent % copies, 1);
  out.add(std::move(command));
}

void legalize_cumsum(CommandBuilder& out, Command command, const Setting& setting) {
  const CumsumCall call = cumsum_call(std::get<lowering::Cumsum>(command.operation));
  const std::int64_t bytes = cumsum_scratch_bytes(call, setting.threads);
  if (bytes > 0) out.add_scratch(command, bytes);
  out.add(std::move(command));
}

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

void load(Loader& loader, Command& command, const lowering::ScatterAdd& /*scatter*/) {
  loader.tasks.push_back(make_scatter_add_task(scatter_call(command), loader.setting.threads));
}

void load(Loader& loader, Command& command, const lowering::Cumsum& cumsum) {
  const Address scratch = command.scratch ? command.scratch->address : Address();
  add_cumsum_tasks(loader.tasks, cumsum_call(cumsum), scratch, loader.setting.threads);
}

void load(Loader& loader, Command& command, const lowering::Sort& sort) {
  loader.tasks.push_back(
      make_sort_task(sort_call(sort), command.scratch->address, loader.setting.threads));
}

}  // namespace gradatim::cpu
