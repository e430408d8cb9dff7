#include "backends/cpu/codegen/lower_contract.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/codegen/tile.h"
#include "backends/cpu/passes/weights.h"
#include "backends/cpu/runtime/dnnl_multiplier.h"
#include "backends/cpu/runtime/matmul_task.h"
#include "base/dtype.h"
#include "ir/contraction.h"
#include "lowering/kernel.h"
#include "lowering/lower_loops.h"

namespace gradatim::codegen {
namespace {

using runtime::Loop;
using runtime::Loops;

// Below this many multiply-adds, a call of oneDNN costs more than it saves.
constexpr double kLargeProduct = 64 * 64 * 64;

// A tensor, with a letter for each axis.
struct Term {
  const View* view;
  std::string_view letters;

  bool has(char letter) const { return letters.find(letter) != std::string_view::npos; }
};
using Terms = std::array<Term, 3>;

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
  return runtime::coalesce(loops);
}

Loop take_longest(Loops& loops) {
  if (!loops.empty()) std::swap(*std::ranges::max_element(loops, {}, &Loop::extent), loops.back());
  return runtime::take_innermost(loops, 3);
}

// One matrix product takes a loop of each kind; the others go around it.
runtime::MatmulCall plan_call(const Terms& terms) {
  const auto& [a, b, c] = terms;
  runtime::MatmulCall call{.tensors = {a.view->address, b.view->address, c.view->address},
                           .batch = loops_of(terms, c, nullptr),
                           .summed = loops_of(terms, a, &c)};
  Loops rows = loops_of(terms, c, &b);
  Loops columns = loops_of(terms, c, &a);
  call.depth = take_longest(call.summed);
  call.rows = take_longest(rows);
  const auto size = static_cast<std::int64_t>(size_of(c.view->type.dtype));
  const bool dense_rows = !columns.empty() && columns.back().strides[2] == size;
  call.columns = dense_rows ? runtime::take_innermost(columns, 3) : Loop::once(3);
  call.batch.insert(call.batch.end(), rows.begin(), rows.end());
  call.batch.insert(call.batch.end(), columns.begin(), columns.end());
  return call;
}

// A copy of `x` that is dense along one axis.
View with_last(ProgramBuilder& program, const View& x, std::size_t axis) {
  ir::Integers order(x.type.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());
  return lower_copy(program, x.transposed(order)).transposed(order);
}

// The panels that fill a tile, and then a narrower one. The rows of b are dense.
std::vector<InlineCall> tile_calls(const runtime::MatmulCall& call, DType dtype,
                                   const Target& target) {
  const runtime::Product product = call.product();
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

void add_inline_product(ProgramBuilder& program, Terms terms, bool accumulate,
                        const std::string& name, std::int64_t flops) {
  const View& result = *terms[2].view;
  const auto size = static_cast<std::int64_t>(size_of(result.type.dtype));
  runtime::MatmulCall call = plan_call(terms);
  View b = *terms[1].view;
  for (int axis = 0; axis < result.type.rank(); ++axis) {
    const bool runs_along_rows = result.strides[axis] == size && result.type.shape[axis] > 1;
    if (!runs_along_rows || call.columns.extent == 1 || call.columns.strides[1] == size) continue;
    b = with_last(program, b, terms[1].letters.find(terms[2].letters[axis]));
    terms[1].view = &b;
    call = plan_call(terms);
  }
  if (!call.summed.empty() && !accumulate) {
    lower_copy(program, program.constant(result.type, ir::zero_of(result.type.dtype)), result);
  }
  call.accumulate = accumulate || !call.summed.empty();
  program.add_inline(tile_calls(call, result.type.dtype, program.target()),
                     ProgramBuilder::Work::matmul, name, std::array{*terms[0].view, b, result},
                     flops);
}

std::int64_t count_products(const Terms& terms) {
  const runtime::MatmulCall call = plan_call(terms);
  return iterations(call.batch) * iterations(call.summed);
}

// A thread's rows of a chunk of steps lie apart, which would cut one product into many thin ones.
bool gains_from_copies(Terms terms) {
  const std::int64_t products = count_products(terms);
  std::array<View, 3> dense;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const View& view = *terms[i].view;
    if (!view.is_dense() && view.type.bytes() > passes::kCachedWeightBytes) return false;
    terms[i].view = &(dense[i] = View::dense(view.address, view.type));
  }
  return count_products(terms) < products;
}

runtime::Reading reading_of(ProgramBuilder& program, const Terms& terms,
                            const runtime::MatmulCall& call, std::size_t operand) {
  const Loop& across = operand == 0 ? call.rows : call.columns;
  const bool is_nearer = std::abs(call.depth.strides[operand]) <= std::abs(across.strides[operand]);
  runtime::Reading reading{.along_depth =
                               across.extent == 1 || (call.depth.extent > 1 && is_nearer)};
  const DType dtype = terms[operand].view->type.dtype;
  if (!is_half(dtype)) return reading;

  const Loop& along = reading.along_depth ? call.depth : across;
  Kernel kernel;
  kernel.store(kernel.convert(kernel.load(0, dtype), DType::f32), 1);
  kernel.vectorize(Kernel::Vectors::inner,
                   std::array{along.strides[operand], std::int64_t{sizeof(float)}});
  reading.widen = program.add_kernel(loop_kernel_source(std::move(kernel), program.target()));
  return reading;
}

// The tiles were measured to be the quicker on Zen 3 (AVX2), and oneDNN on Ice Lake (AVX-512).
bool is_for_dnnl(const Terms& terms, const runtime::Product& product, const Target& target) {
  const DType dtype = terms[0].view->type.dtype;
  const bool is_quicker = dtype == DType::bf16 ? runtime::has_bf16_products()
                                               : dtype == DType::f32 && target.name != "avx2";
  const double size =
      static_cast<double>(product.rows * product.columns) * static_cast<double>(product.depth);
  return is_quicker && terms[1].view->type.dtype == dtype && size >= kLargeProduct &&
         runtime::suits_dnnl(product, dtype);
}

}  // namespace

runtime::Tiles add_tiles(ProgramBuilder& program, DType dtype, std::int64_t columns, bool exact) {
  const Tile tile = Tile::choose(dtype, columns, program.target());
  // Only the kernels that can be called are compiled.
  const bool has_full = columns >= tile.columns();
  const bool has_partial = !exact || columns % tile.columns() != 0;
  return {.full = program.add_kernel(tile_kernel_source(tile, !has_full)),
          .partial = program.add_kernel(tile_kernel_source(tile, has_partial)),
          .width = tile.columns(),
          .element_bytes = static_cast<std::int64_t>(size_of(dtype))};
}

void lower_contract(ProgramBuilder& program, std::string_view spec, const View& a, const View& b,
                    const View& result, bool accumulate) {
  const auto letters = ir::Contraction::parse(spec);
  Terms terms{{{&a, letters.a}, {&b, letters.b}, {&result, letters.out}}};
  // The second operand supplies the axis along which the result is dense.
  for (int axis = result.type.rank() - 1; axis >= 0; --axis) {
    if (result.type.shape[axis] == 1) continue;
    if (!terms[1].has(letters.out[axis])) std::swap(terms[0], terms[1]);
    break;
  }
  if (program.is_body() && !accumulate && gains_from_copies(terms)) {
    const auto dense = [&](const View& x) { return x.is_dense() ? x : lower_copy(program, x); };
    const View left = dense(a);
    const View right = dense(b);
    const View there = result.is_dense() ? result : program.temporary(result.type);
    lower_contract(program, spec, left, right, there, accumulate);
    return lower_copy(program, there, result);
  }
  runtime::MatmulCall call = plan_call(terms);
  call.accumulate = accumulate;

  const runtime::Product product = call.product();
  const std::int64_t flops = 2 * result.type.numel() * product.depth * iterations(call.summed);
  const std::string name = "matmul " + letters.spec() + (accumulate ? ", added" : "");
  if (program.inlines()) return add_inline_product(program, terms, accumulate, name, flops);
  const DType dtype = result.type.dtype;
  const bool by_dnnl = is_for_dnnl(terms, product, program.target());
  std::unique_ptr<runtime::Multiplier> multiplier;
  if (by_dnnl) {
    multiplier = runtime::make_dnnl_multiplier(a.type.dtype);
  } else {
    const runtime::Tiles tiles = add_tiles(program, dtype, product.columns, /*exact=*/false);
    const runtime::Reading of_a = reading_of(program, terms, call, 0);
    multiplier =
        std::make_unique<runtime::TileMultiplier>(tiles, of_a, reading_of(program, terms, call, 1));
  }
  program.add_task(std::make_unique<runtime::MatmulTask>(std::move(call), std::move(multiplier),
                                                         program.threads()),
                   ProgramBuilder::Work::matmul, name + (by_dnnl ? " (oneDNN)" : " (tiles)"),
                   std::array{a, b, result}, flops);
}

}  // namespace gradatim::codegen
