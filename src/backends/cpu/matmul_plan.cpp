#include "backends/cpu/matmul_plan.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/codegen/tile.h"
#include "backends/cpu/runtime/dnnl_microkernel.h"

namespace gradatim::cpu {
namespace {

// Below this many multiply-adds, one more call costs more than it saves.
constexpr double kLargeProduct = 64 * 64 * 64;
// Of a row of a, in one block of the depth.
constexpr std::int64_t kDepthBytes = 3072;
// Operands of this size are in the second-level cache already.
constexpr std::int64_t kSmallBytes = 128 << 10;
// A copy of a small b pays only if tiles read it for so many rows.
constexpr std::int64_t kRowsToPay = 24;
// For so few rows, a large b is read where it lies, some of its rows at a time from end to end.
constexpr std::int64_t kFewRows = 12;
constexpr std::int64_t kStreamedDepth = 32;
// Rows that lie a multiple of this apart compete for a few sets of the caches.
constexpr std::int64_t kCrowdingStride = 4096;

// The loops over those letters of `source` that are missing from `absent`, or, with no `absent`,
// that are in every term.
Loops loops_of(const Terms& terms, const Term& source, const Term* absent) {
  Loops loops;
  for (std::size_t axis = 0; axis < source.letters.size(); ++axis) {
    const char letter = source.letters[axis];
    const auto has_it = [&](const Term& term) { return term.has(letter); };
    if (absent != nullptr ? has_it(*absent) : !std::ranges::all_of(terms, has_it)) continue;
    if (source.view->type.shape[axis] == 1) continue;
    Loop& loop = loops.emplace_back(Loop{source.view->type.shape[axis], Strides(terms.size())});
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (has_it(terms[i])) loop.strides[i] = terms[i].view->strides[terms[i].letters.find(letter)];
    }
  }
  return loops.size() > 1 ? coalesce(loops) : loops;
}

Loop take_longest(Loops& loops) {
  if (!loops.empty()) std::swap(*std::ranges::max_element(loops, {}, &Loop::extent), loops.back());
  return take_innermost(loops, 3);
}

double multiply_adds(const MatmulCall& call) {
  return static_cast<double>(call.rows.extent * call.columns.extent) *
         static_cast<double>(call.depth.extent);
}

// All but whether it gains from packing. The operand is 0 for a, and 1 for b.
OperandPlan plan_operand(const MatmulCall& call, std::size_t operand, DType stored, bool rounds,
                         DType packed) {
  const Loop& across = operand == 0 ? call.rows : call.columns;
  const bool is_nearer = std::abs(call.depth.strides[operand]) <= std::abs(across.strides[operand]);
  const auto is_dense = [&](const Loop& loop) {
    return loop.extent == 1 || loop.strides[operand] == static_cast<std::int64_t>(size_of(stored));
  };
  const bool along_depth = across.extent == 1 || (call.depth.extent > 1 && is_nearer);
  const bool rows_overlap =
      across.extent > 1 &&
      across.strides[operand] < call.depth.extent * static_cast<std::int64_t>(size_of(stored));
  const bool lies_well = packed == DType::bf16
                             ? operand == 0 && is_dense(call.depth) && !rows_overlap
                             : operand == 0 || is_dense(across);
  return {.dtype = stored,
          .rounds = rounds,
          .along_depth = along_depth,
          .must_pack = rounds || stored != packed || !lies_well};
}

MatmulPlan plan_with(MatmulCall call, DType dtype, OperandPlan a, OperandPlan b, int threads,
                     bool is_large) {
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  const auto [rows, columns, depth] = call.extents();
  const bool is_small = (rows + columns) * depth * size <= kSmallBytes;
  const bool is_crowded = rows > 1 && call.rows.strides[0] % kCrowdingStride == 0;
  a.gains_from_packing = !is_small && (!a.along_depth || is_crowded);
  const bool streams_b =
      !is_small && !b.must_pack && columns > ProductGrid::kColumnGrain && rows <= kFewRows;
  b.gains_from_packing = columns > 1 && !streams_b && (!is_small || rows >= kRowsToPay);

  const std::int64_t batches = iterations(call.batch);
  const int parts =
      count_product_parts(batches * rows * columns, depth * iterations(call.summed), threads);
  // As few cells as give every thread the same number.
  const ProductGrid grid(call.extents(),
                         parts / static_cast<int>(std::gcd<std::int64_t>(batches, parts)),
                         streams_b ? kStreamedDepth : kDepthBytes / size, /*cuts_depth=*/is_large);
  return {std::move(call), dtype, a, b, grid, parts, is_large};
}

}  // namespace

Terms terms_of(const lowering::Matmul& matmul, const ir::Contraction& letters) {
  Terms terms{{{&matmul.a, letters.a, matmul.rounds_a},
               {&matmul.b, letters.b, matmul.rounds_b},
               {&matmul.result, letters.out}}};
  for (int axis = matmul.result.type.rank() - 1; axis >= 0; --axis) {
    if (matmul.result.type.shape[axis] == 1) continue;
    if (!terms[1].has(letters.out[axis])) std::swap(terms[0], terms[1]);
    break;
  }
  return terms;
}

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

MatmulPlan plan_matmul(const lowering::Matmul& matmul, int threads) {
  const auto letters = ir::Contraction::parse(matmul.spec);
  const Terms terms = terms_of(matmul, letters);
  MatmulCall call = plan_call(terms);
  call.accumulate = matmul.accumulate;

  const auto is_bf16 = [](const Term& term) {
    return term.rounds || term.view->type.dtype == DType::bf16;
  };
  DType dtype = matmul.result.type.dtype;
  const bool has_work =
      is_floating(dtype) && call.columns.extent > 1 && multiply_adds(call) >= kLargeProduct;
  if (has_work && is_bf16(terms[0]) && is_bf16(terms[1]) && has_bf16_products())
    dtype = DType::bf16;
  const auto operand = [&](std::size_t i) {
    return plan_operand(call, i, terms[i].view->type.dtype, terms[i].rounds, dtype);
  };
  const OperandPlan a = operand(0);
  const OperandPlan b = operand(1);
  const bool is_large = has_work && call.is_one_product();
  return plan_with(std::move(call), dtype, a, b, threads, is_large);
}

MatmulPlan plan_for_tiles(MatmulCall call, const std::array<DType, 3>& dtypes) {
  const OperandPlan a = plan_operand(call, 0, dtypes[0], /*rounds=*/false, dtypes[2]);
  const OperandPlan b = plan_operand(call, 1, dtypes[1], /*rounds=*/false, dtypes[2]);
  return plan_with(std::move(call), dtypes[2], a, b, /*threads=*/1, /*is_large=*/false);
}

Panels panels_of(DType dtype, std::int64_t columns, const Target& target) {
  return dtype == DType::bf16 ? kBf16Panels : Tile::span(dtype, columns, target).panels();
}

}  // namespace gradatim::cpu
