#include <algorithm>
#include <numeric>

#include "backends/cpu/codegen/loop_kernel.h"
#include "backends/cpu/load_products.h"
#include "backends/cpu/matmul_plan.h"
#include "backends/cpu/passes/weights.h"
#include "backends/cpu/runtime/grouped_matmul_task.h"
#include "backends/cpu/runtime/pack_task.h"
#include "base/dtype.h"

namespace gradatim::cpu {
namespace {

using lowering::Matmul;

// A copy of `x` that is dense along one axis.
View with_last(CommandBuilder& out, const View& x, std::size_t axis) {
  ir::Integers order(x.type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());
  return out.copied(x.transposed(order)).transposed(order);
}

// The panels that fill a tile, and then a narrower one. The rows of b are dense.
std::vector<InlineCall> tile_calls(const MatmulCall& call, DType dtype, const Target& target) {
  const Product product = call.product();
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  std::vector<InlineCall> calls;
  const auto add_panels = [&](Tile tile, std::int64_t first, std::int64_t count,
                              std::int64_t width) {
    if (count == 0 || width == 0) return;
    tile.vectors = static_cast<int>(ceil_div(width, tile.lanes));
    using Pointer = InlineCall::Pointer;
    InlineCall& panels = calls.emplace_back(
        InlineCall{tile_kernel_source(tile, width != tile.columns()),
                   {call.tensors.begin(), call.tensors.end()},
                   call.batch,
                   {product.rows, width, product.depth, Pointer{0}, product.a.row_stride,
                    product.a.column_stride, Pointer{1}, product.b.row_stride, Pointer{2},
                    product.c.row_stride, std::int64_t{product.accumulate}},
                   product.rows * count * width * product.depth});
    for (const std::size_t tensor : {1, 2}) panels.tensors[tensor].offset += first * size;
    panels.loops.insert(panels.loops.end(), call.summed.begin(), call.summed.end());
    if (count > 1) panels.loops.push_back({count, {0, width * size, width * size}});
  };
  const Tile tile = Tile::fit(dtype, product.rows, product.columns, target);
  const std::int64_t left_over = product.columns % tile.columns();
  add_panels(tile, 0, product.columns / tile.columns(), tile.columns());
  add_panels(tile, product.columns - left_over, 1, left_over);
  return calls;
}

// A native loop's tiles neither pack nor widen, and add up the terms of an outer sum in memory.
void prepare_for_native_loop(CommandBuilder& out, Matmul& matmul, const Terms& terms) {
  const View& result = matmul.result;
  for (View* operand : {&matmul.a, &matmul.b}) {
    if (!is_half(operand->type.dtype)) continue;
    const View wide = out.temporary({result.type.dtype, operand->type.shape});
    out.copy(std::exchange(*operand, wide), wide);
  }
  View& second = terms[1].view == &matmul.b ? matmul.b : matmul.a;
  for (int axis = 0; axis < result.type.rank(); ++axis) {
    const Loop columns = plan_call(terms).columns;
    const bool runs_along_rows =
        result.strides[axis] == result.element_bytes() && result.type.shape[axis] > 1;
    if (runs_along_rows && columns.extent > 1 && columns.strides[1] != result.element_bytes())
      second = with_last(out, second, terms[1].letters.find(terms[2].letters[axis]));
  }
  if (!plan_call(terms).summed.empty() && !std::exchange(matmul.accumulate, true))
    out.copy(out.constant(result.type, ir::zero_of(result.type.dtype)), result);
}

std::int64_t count_products(const Terms& terms) {
  const MatmulCall call = plan_call(terms);
  return iterations(call.batch) * iterations(call.summed);
}

// A thread's rows of a chunk of steps lie apart, which would cut one product into many thin ones.
bool gains_from_copies(Terms terms) {
  const std::int64_t products = count_products(terms);
  std::array<View, 3> dense;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const View& view = *terms[i].view;
    if (!view.is_dense() && view.type.bytes() > kCachedWeightBytes) return false;
    terms[i].view = &(dense[i] = View::dense(view.address, view.type));
  }
  return count_products(terms) < products;
}

Multiplier add_multiplier(Loader& loader, const MatmulPlan& plan, bool b_is_packed) {
  const auto packer = [&](Side side, const OperandPlan& x) -> std::optional<Packer> {
    if (!x.must_pack && !x.gains_from_packing) return std::nullopt;
    return add_packer(loader, side, x.along_depth, x.dtype, plan.dtype, x.rounds);
  };
  const std::int64_t columns = plan.call.columns.extent;
  // Blocks start at the start of a panel, so only the last is narrower.
  return Multiplier(
      {.microkernel = plan.dtype == DType::bf16
                          ? add_bf16_microkernel(loader)
                          : add_tiles(loader, Tile::span(plan.dtype, columns, loader.target),
                                      columns, /*exact=*/true),
       .a = packer(Side::left, plan.a),
       .b = b_is_packed ? std::nullopt : packer(Side::right, plan.b),
       .must_pack_a = plan.a.must_pack,
       .b_is_packed = b_is_packed,
       .depth_block = plan.grid.depth_block()});
}

EpilogueCall add_epilogue(Loader& loader, const lowering::LoopNest& nest) {
  const Loops loops = loops_over(nest.shape, nest.tensors);
  EpilogueCall call{.kernel = loader.kernels.add(loop_kernel_source(
                        nest.kernel, Vectors::inner, loops[1].strides, loader.target)),
                    .row_strides = loops[0].strides,
                    .column_strides = loops[1].strides};
  for (const View& view : nest.tensors) call.tensors.push_back(view.address);
  return call;
}

}  // namespace

void legalize_matmul(CommandBuilder& out, Command command, const Setting& setting) {
  auto& matmul = std::get<Matmul>(command.operation);
  const auto letters = ir::Contraction::parse(matmul.spec);
  const Terms terms = terms_of(matmul, letters);
  const View destination = matmul.result;
  if (setting.is_body && !matmul.accumulate && gains_from_copies(terms)) {
    matmul.a = out.dense(matmul.a);
    matmul.b = out.dense(matmul.b);
    if (!destination.is_dense()) matmul.result = out.temporary(destination.type);
  }
  if (setting.is_native) prepare_for_native_loop(out, matmul, terms);
  const View result = matmul.result;
  out.add(std::move(command));
  out.copy(result, destination);
}

void load(Loader& loader, Command& command, const Matmul& matmul) {
  MatmulPlan plan = plan_matmul(matmul, loader.setting.threads);
  if (loader.setting.is_native) {
    std::ranges::move(tile_calls(plan.call, matmul.result.type.dtype, loader.target),
                      std::back_inserter(loader.inline_calls));
    return;
  }

  command.name += plan.dtype == DType::bf16 ? " (oneDNN)" : " (tiles)";
  if (matmul.packed_b) plan.call.tensors[1] = matmul.packed_b->address;
  Multiplier multiplier = add_multiplier(loader, plan, matmul.packed_b.has_value());
  std::optional<EpilogueCall> epilogue;
  if (matmul.epilogue) epilogue = add_epilogue(loader, *matmul.epilogue);
  std::ranges::move(
      make_matmul_tasks(std::move(plan.call), std::move(multiplier), plan.grid, plan.parts,
                        command.scratch ? command.scratch->address : Address(),
                        std::move(epilogue)),
      std::back_inserter(loader.tasks));
}

void load(Loader& loader, Command& /*command*/, const lowering::Pack& pack) {
  const auto& [matrix, copy, rounds, depth_block] = pack;
  const Shape& shape = matrix.type.shape;
  const Side side = depth_block > 0 ? Side::right : Side::left;
  const bool rows_are_nearer =
      shape[1] == 1 || (shape[0] > 1 && std::abs(matrix.strides[0]) < std::abs(matrix.strides[1]));
  PackCall call{.packer = add_packer(loader, side, rows_are_nearer == (side == Side::right),
                                     matrix.type.dtype, copy.type.dtype, rounds),
                .from = matrix.address,
                .to = copy.address,
                .row_stride = matrix.strides[0],
                .column_stride = matrix.strides[1],
                .rows = shape[0],
                .columns = shape[1]};
  if (side == Side::right) {
    call.layout = {panels_of(copy.type.dtype, shape[1], loader.target), shape[0], shape[1],
                   depth_block};
  }
  loader.tasks.push_back(make_pack_task(call, loader.setting.threads));
}

// Always by tiles: oneDNN would need each group's extents beforehand.
void load(Loader& loader, Command& /*command*/, const lowering::GroupedMatmul& matmul) {
  const auto& [axis, a, b, offsets, c] = matmul;
  const bool splits_rows = axis == lowering::GroupedMatmul::Axis::rows;
  const View one_b = splits_rows ? b.row(0) : b;
  const View one_c = splits_rows ? c : c.row(0);
  GroupedMatmulCall call{
      .whole = {.tensors = {a.address, b.address, c.address},
                .rows = {a.type.shape[0], {a.strides[0], 0, one_c.strides[0]}},
                .columns = {one_b.type.shape[1], {0, one_b.strides[1], c.element_bytes()}},
                .depth = {a.type.shape[1], {a.strides[1], one_b.strides[0], 0}}},
      .splits_rows = splits_rows,
      .groups = {offsets.type.shape[0],
                 {0, splits_rows ? b.strides[0] : 0, splits_rows ? 0 : c.strides[0],
                  offsets.strides[0]}},
      .offsets = offsets.address};
  const MatmulPlan plan = plan_for_tiles(call.whole, {a.type.dtype, b.type.dtype, c.type.dtype});
  loader.tasks.push_back(
      make_grouped_matmul_task(std::move(call), add_multiplier(loader, plan, /*b_is_packed=*/false),
                               loader.setting.threads));
}

}  // namespace gradatim::cpu
