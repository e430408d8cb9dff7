#include <algorithm>
#include <numeric>

#include "backends/cpu/codegen/loop_kernel.h"
#include "backends/cpu/codegen/tile.h"
#include "backends/cpu/load.h"
#include "backends/cpu/passes/weights.h"
#include "backends/cpu/runtime/dnnl_multiplier.h"
#include "backends/cpu/runtime/grouped_matmul_task.h"
#include "backends/cpu/runtime/matmul_task.h"
#include "base/dtype.h"
#include "ir/contraction.h"

namespace gradatim::cpu {
namespace {

using lowering::Matmul;

// Below this many multiply-adds, a call of oneDNN costs more than it saves.
constexpr double kLargeProduct = 64 * 64 * 64;

// A tensor, with a letter for each axis.
struct Term {
  const View* view;
  std::string_view letters;

  bool has(char letter) const { return letters.find(letter) != std::string_view::npos; }
};
using Terms = std::array<Term, 3>;

// The second term supplies the axis along which the result is dense.
Terms terms_of(const Matmul& matmul, const ir::Contraction& letters) {
  Terms terms{{{&matmul.a, letters.a}, {&matmul.b, letters.b}, {&matmul.result, letters.out}}};
  for (int axis = matmul.result.type.rank() - 1; axis >= 0; --axis) {
    if (matmul.result.type.shape[axis] == 1) continue;
    if (!terms[1].has(letters.out[axis])) std::swap(terms[0], terms[1]);
    break;
  }
  return terms;
}

// The loops over those letters of `source` that are missing from `absent`, or, with no `absent`,
// that are in every term.
Loops loops_of(const Terms& terms, const Term& source, const Term* absent) {
  Loops loops;
  for (std::size_t axis = 0; axis < source.letters.size(); ++axis) {
    const char letter = source.letters[axis];
    const auto has_it = [&](const Term& term) { return term.has(letter); };
    if (absent != nullptr ? has_it(*absent) : !std::ranges::all_of(terms, has_it)) continue;
    Loop& loop = loops.emplace_back(Loop{.extent = source.view->type.shape[axis]});
    for (const Term& term : terms) {
      loop.strides.push_back(has_it(term) ? term.view->strides[term.letters.find(letter)] : 0);
    }
  }
  return coalesce(loops);
}

Loop take_longest(Loops& loops) {
  if (!loops.empty()) std::swap(*std::ranges::max_element(loops, {}, &Loop::extent), loops.back());
  return take_innermost(loops, 3);
}

// One matrix product takes a loop of each kind; the others go around it.
MatmulCall plan_call(const Terms& terms) {
  const auto& [a, b, c] = terms;
  MatmulCall call{.tensors = {a.view->address, b.view->address, c.view->address},
                  .batch = loops_of(terms, c, nullptr),
                  .summed = loops_of(terms, a, &c)};
  Loops rows = loops_of(terms, c, &b);
  Loops columns = loops_of(terms, c, &a);
  call.depth = take_longest(call.summed);
  call.rows = take_longest(rows);
  const auto size = static_cast<std::int64_t>(size_of(c.view->type.dtype));
  const bool dense_rows = !columns.empty() && columns.back().strides[2] == size;
  call.columns = dense_rows ? take_innermost(columns, 3) : Loop::once(3);
  call.batch.insert(call.batch.end(), rows.begin(), rows.end());
  call.batch.insert(call.batch.end(), columns.begin(), columns.end());
  return call;
}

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

Reading reading_of(Loader& loader, const MatmulCall& call, std::size_t operand, DType dtype) {
  const Loop& across = operand == 0 ? call.rows : call.columns;
  const bool is_nearer = std::abs(call.depth.strides[operand]) <= std::abs(across.strides[operand]);
  Reading reading{.along_depth = across.extent == 1 || (call.depth.extent > 1 && is_nearer)};
  if (!is_half(dtype)) return reading;

  const Loop& along = reading.along_depth ? call.depth : across;
  lowering::Kernel kernel;
  kernel.store(kernel.convert(kernel.load(0, dtype), DType::f32), 1);
  const std::array strides{along.strides[operand], std::int64_t{sizeof(float)}};
  reading.widen = loader.kernels.add(
      loop_kernel_source(std::move(kernel), Vectors::inner, strides, loader.target));
  return reading;
}

// Only the kernels that can be called are compiled.
Tiles add_kernels(Loader& loader, const Tile& tile, std::int64_t columns, bool exact) {
  const bool has_full = columns >= tile.columns();
  const bool has_partial = !exact || columns % tile.columns() != 0;
  return {.full = loader.kernels.add(tile_kernel_source(tile, !has_full)),
          .partial = loader.kernels.add(tile_kernel_source(tile, has_partial)),
          .width = tile.columns(),
          .element_bytes = static_cast<std::int64_t>(size_of(tile.dtype))};
}

// The dtypes are those of a, b and c.
std::unique_ptr<TileMultiplier> make_tile_multiplier(Loader& loader, const MatmulCall& call,
                                                     const std::array<DType, 3>& dtypes) {
  const std::int64_t columns = call.columns.extent;
  const Tiles tiles =
      add_kernels(loader, Tile::span(dtypes[2], columns, loader.target), columns, /*exact=*/false);
  const Reading of_a = reading_of(loader, call, 0, dtypes[0]);
  return std::make_unique<TileMultiplier>(tiles, of_a, reading_of(loader, call, 1, dtypes[1]));
}

// The tiles were measured to be the quicker on Zen 3 (AVX2), and about level on Ice Lake (AVX-512).
bool is_for_dnnl(const Terms& terms, const Product& product, const Target& target) {
  const DType dtype = terms[0].view->type.dtype;
  const bool is_quicker =
      dtype == DType::bf16 ? has_bf16_products() : dtype == DType::f32 && target.name != "avx2";
  const double size =
      static_cast<double>(product.rows * product.columns) * static_cast<double>(product.depth);
  return is_quicker && terms[1].view->type.dtype == dtype && size >= kLargeProduct &&
         suits_dnnl(product, dtype);
}

}  // namespace

Tiles add_tiles(Loader& loader, DType dtype, std::int64_t columns, bool exact) {
  return add_kernels(loader, Tile::choose(dtype, columns, loader.target), columns, exact);
}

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
  const auto letters = ir::Contraction::parse(matmul.spec);
  const Terms terms = terms_of(matmul, letters);
  MatmulCall call = plan_call(terms);
  call.accumulate = matmul.accumulate;
  const DType dtype = matmul.result.type.dtype;
  if (loader.setting.is_native) {
    std::ranges::move(tile_calls(call, dtype, loader.target),
                      std::back_inserter(loader.inline_calls));
    return;
  }

  const Product product = call.product();
  std::unique_ptr<Multiplier> multiplier;
  if (is_for_dnnl(terms, product, loader.target)) {
    multiplier = make_dnnl_multiplier(matmul.a.type.dtype);
    command.name += " (oneDNN)";
  } else {
    multiplier = make_tile_multiplier(
        loader, call, {terms[0].view->type.dtype, terms[1].view->type.dtype, dtype});
    command.name += " (tiles)";
  }
  loader.tasks.push_back(
      std::make_unique<MatmulTask>(std::move(call), std::move(multiplier), loader.setting.threads));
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
  auto multiplier =
      make_tile_multiplier(loader, call.whole, {a.type.dtype, b.type.dtype, c.type.dtype});
  loader.tasks.push_back(
      make_grouped_matmul_task(std::move(call), std::move(multiplier), loader.setting.threads));
}

}  // namespace gradatim::cpu
