// Commands that walk one axis in an order of their own.
#include <bit>
#include <numeric>

#include "backends/cuda/legalize.h"
#include "backends/cuda/load.h"
#include "base/error.h"
#include "lowering/errors.h"

namespace gradatim::cuda {
namespace {

using lowering::ScatterAdd;

// With `sorts`, the indexed axis is the last of the index loops, even if its indices are all equal.
Indexing indexing_of(const lowering::CommandList& list, const std::array<View, 3>& tensors,
                     int axis, bool sorts) {
  const auto& [table, indices, elements] = tensors;
  Indexing indexing{.dtype = table.type.dtype,
                    .lanes = 1,
                    .axis_extent = table.type.shape[axis],
                    .axis_stride = table.strides[axis]};
  Loops loops = loops_over(indices.type.shape, tensors);
  loops[axis].strides[0] = 0;
  const Loop along = loops[axis];
  if (sorts) loops.erase(loops.begin() + axis);
  for (const Loop& loop : loops)
    (loop.strides[1] != 0 ? indexing.index_loops : indexing.row_loops).push_back(loop);
  indexing.index_loops = coalesce(indexing.index_loops);
  indexing.row_loops = coalesce(indexing.row_loops);
  if (sorts) indexing.index_loops.push_back(along);

  // An embedding moves a whole row for each index.
  const std::int64_t size = table.element_bytes();
  if (indexing.row_loops.empty() || indexing.row_loops.back().strides != Strides{size, 0, size})
    return indexing;
  std::int64_t bytes = std::gcd(kVectorBytes, indexing.row_loops.back().extent * size);
  const auto must_divide = [&](std::int64_t a, std::int64_t b) {
    bytes = std::gcd(bytes, std::gcd(a, b));
  };
  must_divide(list.alignment_of(table), list.alignment_of(elements));
  must_divide(indexing.axis_stride, 0);
  for (const Loop& loop : indexing.index_loops) must_divide(loop.strides[0], loop.strides[2]);
  for (const Loop& loop : std::span(indexing.row_loops).first(indexing.row_loops.size() - 1))
    must_divide(loop.strides[0], loop.strides[2]);
  indexing.lanes = static_cast<int>(bytes / size);
  return indexing;
}

Indexing indexing_of(const lowering::CommandList& list, const ScatterAdd& scatter) {
  return indexing_of(list, {scatter.table, scatter.indices, scatter.updates}, scatter.axis,
                     /*sorts=*/true);
}

std::int64_t key_bytes(const Indexing& indexing) {
  return iterations(indexing.index_loops) * std::int64_t{sizeof(std::int64_t)};
}

Address failure_of(const Loader& loader, const Command& command, const Indexing& indexing,
                   bool has_checked) {
  if (has_checked) return {};
  return loader.add_failure(
      [extent = indexing.axis_extent, origin = command.origin](std::int64_t index) {
        return lowering::index_error(index, extent, origin);
      });
}

SortPass first_pass_of(const lowering::Sort& sort) {
  auto [rows, along] = lowering::rows_along(sort.axis, sort.operand, sort.result);
  return {.dtype = sort.operand.type.dtype,
          .rows = std::move(rows),
          .along = std::move(along),
          .size = sort.result.type.shape[sort.axis],
          .descending = sort.descending};
}

// No later pass writes more than the first.
std::int64_t list_bytes(const SortPass& first) {
  return first.is_last()
             ? 0
             : iterations(first.rows) * first.per_row() * std::int64_t{sizeof(std::int64_t)};
}

}  // namespace

void legalize_sort(const Legalizer& legalizer, Command command) {
  const std::int64_t bytes = list_bytes(first_pass_of(std::get<lowering::Sort>(command.operation)));
  if (bytes > 0) legalizer.out.add_scratch(command, 2 * bytes);
  legalizer.out.add(std::move(command));
}

void legalize_scatter_add(const Legalizer& legalizer, Command command) {
  const Indexing indexing =
      indexing_of(legalizer.out.list(), std::get<ScatterAdd>(command.operation));
  const auto bits = [](std::int64_t x) { return std::bit_width(static_cast<std::uint64_t>(x)); };
  const std::int64_t updates = indexing.index_loops.back().extent;
  if (bits(indexing.axis_extent) + bits(updates) > 64) {
    fail("a GPU cannot scatter {} updates into an axis of extent {}, {}; split the updates",
         updates, indexing.axis_extent, describe(command.origin));
  }
  // The sort merges from one list of keys into another.
  legalizer.out.add_scratch(command, 2 * key_bytes(indexing));
  legalizer.out.add(std::move(command));
}

void load(Loader& loader, Command& command, const lowering::Gather& gather) {
  const auto& [table, indices, result, axis, has_checked] = gather;
  Indexing indexing = indexing_of(loader.list, {table, indices, result}, axis, /*sorts=*/false);
  indexing.is_predicated = loader.is_predicated(command);
  const Address failure = failure_of(loader, command, indexing, has_checked);
  loader.launch(command, gather_kernel(indexing),
                {table.address, indices.address, result.address, failure});
}

void load(Loader& loader, Command& command, const ScatterAdd& scatter) {
  Indexing indexing = indexing_of(loader.list, scatter);
  indexing.is_predicated = loader.is_predicated(command);
  Address keys = command.scratch->address;
  Address spare{keys.buffer, keys.offset + key_bytes(indexing)};
  const Address failure = failure_of(loader, command, indexing, scatter.has_checked);
  loader.launch(command, scatter_keys_kernel(indexing), {scatter.indices.address, keys, failure});
  const std::int64_t length = indexing.index_loops.back().extent;
  for (std::int64_t run = 1; run < length; run *= 2) {
    loader.launch(command, merge_kernel(iterations(indexing.index_loops) / length, length),
                  {keys, spare, {.offset = run}});
    std::swap(keys, spare);
  }
  loader.launch(command, scatter_add_kernel(indexing),
                {scatter.table.address, keys, scatter.updates.address});
}

void load(Loader& loader, Command& command, const lowering::Cumsum& cumsum) {
  const auto& [x, result, axis] = cumsum;
  const auto [rows, along] = lowering::rows_along(axis, x, result);
  loader.launch(command, cumsum_kernel(x.type.dtype, rows, along, loader.is_predicated(command)),
                {x.address, result.address});
}

void load(Loader& loader, Command& command, const lowering::Sort& sort) {
  SortPass pass = first_pass_of(sort);
  Address lists = command.scratch ? command.scratch->address : Address{};
  Address spare{lists.buffer, lists.offset + list_bytes(pass)};
  for (; !pass.is_last(); pass.run *= 2) {
    loader.launch(command, sort_kernel(pass, /*is_predicated=*/false),
                  {sort.operand.address, lists, spare});
    std::swap(lists, spare);
  }
  loader.launch(command, sort_kernel(pass, loader.is_predicated(command)),
                {sort.operand.address, lists, sort.result.address});
}

}  // namespace gradatim::cuda
