#include "lowering/lower_indexing.h"

#include "backends/cpu/runtime/cumsum_task.h"
#include "backends/cpu/runtime/index_tasks.h"

namespace gradatim::codegen {
namespace {

runtime::IndexedCall indexed_call(const ir::Op& op, const std::array<View, 3>& tensors) {
  const auto& [table, indices, elements] = tensors;
  const std::int64_t axis = op.attributes.integer("axis");
  runtime::Loops loops = loops_over(indices.type.shape, tensors);
  loops[axis].strides[0] = 0;
  return {.tensors = {table.address, indices.address, elements.address},
          .loops = runtime::coalesce(loops),
          .dtype = table.type.dtype,
          .axis_extent = table.type.shape[axis],
          .axis_stride = table.strides[axis],
          .origin = describe(op.origin)};
}

}  // namespace

void lower_gather(ProgramBuilder& program, const ir::Op& op, const View& table, const View& indices,
                  const View& result) {
  const std::array tensors{table, indices, result};
  program.add_task(runtime::make_gather_task(indexed_call(op, tensors), program.threads()),
                   ProgramBuilder::Work::other, "gather", tensors);
}

void lower_scatter_add(ProgramBuilder& program, const ir::Op& op, const View& table,
                       const View& indices, const View& updates) {
  const std::array tensors{table, indices, updates};
  program.add_task(runtime::make_scatter_add_task(indexed_call(op, tensors)),
                   ProgramBuilder::Work::other, "scatter_add", tensors);
}

void lower_cumsum(ProgramBuilder& program, const ir::Op& op, const View& x, const View& result) {
  const std::array tensors{x, result};
  runtime::Loops rows = loops_over(x.type.shape, tensors);
  const auto along = rows.begin() + op.attributes.integer("axis");
  runtime::CumsumCall call{
      .tensors = {x.address, result.address}, .along = *along, .dtype = x.type.dtype};
  rows.erase(along);
  call.rows = runtime::coalesce(rows);
  program.add_task(runtime::make_cumsum_task(std::move(call), program.threads()),
                   ProgramBuilder::Work::other, "cumsum", tensors);
}

}  // namespace gradatim::codegen
