#include "codegen/lower_contract.h"

#include <algorithm>

#include "codegen/tile.h"
#include "ir/contraction.h"
#include "runtime/dnnl_multiplier.h"
#include "runtime/matmul_task.h"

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
  runtime::MatmulCall call = plan_call(terms);
  call.accumulate = accumulate;

  const runtime::Product product = call.product();
  const std::int64_t flops = 2 * result.type.numel() * product.depth * iterations(call.summed);
  const DType dtype = result.type.dtype;
  const bool by_dnnl =
      dtype == DType::f32 && runtime::suits_dnnl(product) &&
      static_cast<double>(product.rows * product.columns) * static_cast<double>(product.depth) >=
          kLargeProduct;
  std::unique_ptr<runtime::Multiplier> multiplier =
      by_dnnl ? runtime::make_dnnl_multiplier()
              : std::make_unique<runtime::TileMultiplier>(
                    add_tiles(program, dtype, product.columns, /*exact=*/false));
  program.add_task(std::make_unique<runtime::MatmulTask>(std::move(call), std::move(multiplier),
                                                         program.threads()),
                   ProgramBuilder::Work::matmul,
                   "matmul " + letters.spec() + (accumulate ? ", added" : "") +
                       (by_dnnl ? " (oneDNN)" : " (tiles)"),
                   std::array{a, b, result}, flops);
}

}  // namespace gradatim::codegen
