#include "tensor/elimination.h"

#include <gradatim/ops.h>

#include <bit>
#include <functional>

#include "ir/scan.h"
#include "tensor/capture.h"
#include "tensor/matrices.h"
#include "tensor/primitives.h"

namespace gradatim::linalg::elimination {
namespace {

using namespace detail;
using Tensors = std::vector<Tensor>;

// Every step sweeps its whole panel, so a wider one would move work from products to sweeps.
constexpr std::int64_t kPanel = 16;
// A larger matrix would take too long to compile with its steps unrolled.
constexpr std::int64_t kLargestUnrolled = 64;

// One step's position: a number if the steps are unrolled, and otherwise a value in the scan.
class Position {
 public:
  explicit Position(std::int64_t number) : number_(number) {}
  explicit Position(Tensor value) : value_(std::move(value)) {}

  Tensor value() const { return number_ ? constant({DType::i64, {}}, *number_) : value_; }
  Tensor row(const Tensor& x) const {
    return number_ ? rows_of(x, *number_, *number_ + 1) : pick(x, row_numbers(x), kRows);
  }
  Tensor column(const Tensor& x) const {
    return number_ ? columns_of(x, *number_, *number_ + 1) : pick(x, column_numbers(x), kColumns);
  }

 private:
  // A gather would keep the scan from being a native loop.
  Tensor pick(const Tensor& x, const Tensor& numbers, int axis) const {
    return sum(where(numbers == value_, x, 0), axis, /*keep_dims=*/true);
  }

  std::optional<std::int64_t> number_;
  Tensor value_;
};

// Gives the next state. It may use no tensor but those of the state.
using StepFunction = std::function<Tensors(const Position& k, const Tensors& state)>;

// How the steps of one matrix are recorded.
class Steps {
 public:
  explicit Steps(std::int64_t size) : are_unrolled_(size <= kLargestUnrolled) {}

  // At the positions from `start` up to `stop`, or with `reverse` at the same ones backwards.
  Tensors run(std::int64_t start, std::int64_t stop, bool reverse, Tensors state,
              const StepFunction& step) const {
    const std::int64_t count = stop - start;
    if (are_unrolled_ || count <= 1) {
      for (std::int64_t done = 0; done < count; ++done)
        state = step(Position(reverse ? stop - 1 - done : start + done), state);
      return state;
    }
    Tensors inputs;
    for (const Tensor& x : state) inputs.push_back(make_leaf(type_of(x)));
    const Tensor position = make_leaf({DType::i64, {}});
    const Tensors outputs = step(Position(position), inputs);
    inputs.push_back(position);
    state.push_back(arange(count) + start);
    return results_of(node_of(record(ir::OpKind::scan, std::move(state),
                                     ir::scan_attributes(count, reverse, outputs.size(), 1),
                                     ir::make_body(capture(inputs, outputs)))));
  }

  // With zeros after it. A scan is compiled for its extents, so the panels share a few of them.
  Tensor padded(const Tensor& panel, int axis) const {
    const auto extent = static_cast<std::uint64_t>(panel.size(axis));
    if (are_unrolled_) return panel;
    return pad(panel, axis, 0, static_cast<std::int64_t>(std::bit_ceil(extent) - extent));
  }

 private:
  bool are_unrolled_;
};

// About half, in whole panels.
std::int64_t first_half(std::int64_t size) { return ceil_div(size, 2 * kPanel) * kPanel; }

// ---- Substitution

// With each column of `a` divided by its diagonal element, a step is one multiply-add.
Tensor substitute_in_panel(const Steps& steps, const Tensor& a, const Tensor& b,
                           const TriangularOptions& options) {
  const auto step = [&](const Position& k, const Tensors& state) {
    const Tensor& x = state[0];
    const Tensor& multipliers = state[1];
    const Tensor waits = options.upper ? row_numbers(x) < k.value() : row_numbers(x) > k.value();
    return Tensors{where(waits, x - k.column(multipliers) * k.row(x), x), multipliers};
  };
  const std::int64_t start = options.upper ? 1 : 0;
  const auto sweep = [&](const Tensor& multipliers) {
    return steps.run(start, start + a.size(kRows) - 1, options.upper, {b, multipliers}, step)[0];
  };
  if (options.unit_diagonal) return sweep(a);
  const Tensor diagonal = diagonal_of(a);
  return sweep(a / unsqueeze(diagonal, kRows)) / unsqueeze(diagonal, kColumns);
}

Tensor substitute(const Steps& steps, const Tensor& a, const Tensor& b,
                  const TriangularOptions& options) {
  const std::int64_t n = a.size(kRows);
  if (n <= kPanel) return substitute_in_panel(steps, a, b, options);
  using Range = std::pair<std::int64_t, std::int64_t>;
  Range early{0, first_half(n)};
  Range late{first_half(n), n};
  if (options.upper) std::swap(early, late);
  const auto rows = [](const Tensor& x, Range range) {
    return rows_of(x, range.first, range.second);
  };
  const auto block = [&](Range down, Range across) {
    return columns_of(rows(a, down), across.first, across.second);
  };
  const Tensor x = substitute(steps, block(early, early), rows(b, early), options);
  const Tensor rest = rows(b, late) - matmul(block(late, early), x);
  const Tensor y = substitute(steps, block(late, late), rest, options);
  return options.upper ? concat({y, x}, kRows) : concat({x, y}, kRows);
}

// ---- Cholesky. These work on the upper factor, whose rows are dense: they take the first rows of
// a symmetric matrix, and give those of its factor. What lies below the diagonal means nothing.

// The square roots come last, so that a step is one multiply-add.
Tensor cholesky_of_panel(const Steps& steps, const Tensor& a) {
  const std::int64_t height = a.size(kRows);
  const auto step = [&](const Position& k, const Tensors& state) {
    const Tensor& x = state[0];
    const Tensor row = k.row(x);
    const Tensor multipliers = transpose(columns_of(row, 0, height)) / k.column(row);
    return Tensors{where(row_numbers(x) > k.value(), x - multipliers * row, x)};
  };
  const Tensor swept = steps.run(0, height - 1, false, {steps.padded(a, kColumns)}, step)[0];
  return columns_of(swept, 0, a.size(kColumns)) / sqrt(unsqueeze(diagonal_of(swept), kColumns));
}

Tensor cholesky_of_rows(const Steps& steps, const Tensor& a) {
  const std::int64_t height = a.size(kRows);
  const std::int64_t width = a.size(kColumns);
  if (height <= kPanel) return cholesky_of_panel(steps, a);
  const std::int64_t half = first_half(height);
  const Tensor top = cholesky_of_rows(steps, rows_of(a, 0, half));
  const Tensor rest =
      columns_of(rows_of(a, half, height), half, width) -
      matmul(transpose(columns_of(top, half, height)), columns_of(top, half, width));
  return concat({top, pad(cholesky_of_rows(steps, rest), kColumns, half, 0)}, kRows);
}

// ---- LU

// 0, 1, ... as [..., 1, count], with the leading axes of `x`.
Tensor counting_row(const Tensor& x, std::int64_t count) {
  return expanded(iota({1, count}, 1), joined(leading(x.shape(), 2), {1, count}));
}

Tensor after_swap(const Tensor& places, const Tensor& i, const Tensor& j) {
  return where(places == i, j, where(places == j, i, places));
}

// Under a pivot of zero the whole column is zero, and stays so.
Tensor divisor(const Tensor& pivot) { return where(pivot == 0, 1, pivot); }

// A column is left undivided until the end, so that a step changes only those to its right.
Tensors eliminate_column(const Position& position, const Tensors& state) {
  const Tensor& x = state[0];
  const Tensor& pivots = state[1];
  const Tensor& places = state[2];
  const Tensor k = position.value();
  const Tensor i = row_numbers(x);
  const Tensor column = position.column(x);
  const Tensor p = argmax(where(i >= k, abs(column), -1), kRows, /*keep_dims=*/true);
  const Tensor pivot_row = Position(p).row(x);
  const Tensor old_row = position.row(x);
  const Tensor swapped = where(i == k, pivot_row, where(i == p, old_row, x));
  const Tensor multipliers =
      where(i == p, position.column(old_row), column) / divisor(position.column(pivot_row));
  return {where((i > k) & (column_numbers(x) > k), swapped - multipliers * pivot_row, swapped),
          where(column_numbers(pivots) == k, p, pivots), after_swap(places, k, p)};
}

// A row of padding is never a pivot, since the first of equal candidates wins.
Lu lu_of_panel(const Steps& steps, const Tensor& a) {
  const std::int64_t height = a.size(kRows);
  const std::int64_t width = a.size(kColumns);
  const Tensor tall = steps.padded(a, kRows);
  const Tensors start = {tall, counting_row(a, width), counting_row(a, tall.size(kRows))};
  const Tensors state = steps.run(0, std::min(height - 1, width), false, start, eliminate_column);
  const Tensor x = rows_of(state[0], 0, height);
  const Tensor lower = x / unsqueeze(divisor(diagonal_of(rows_of(x, 0, width))), kRows);
  return {where(row_numbers(x) > column_numbers(x), lower, x), squeeze(state[1], kRows),
          squeeze(columns_of(state[2], 0, height), kRows)};
}

Lu lu_by_halves(const Steps& steps, const Tensor& a) {
  const std::int64_t height = a.size(kRows);
  const std::int64_t width = a.size(kColumns);
  if (width <= std::min(height, kPanel)) return lu_of_panel(steps, a);
  const std::int64_t half = width > height ? height : first_half(width);
  const Lu left = lu_by_halves(steps, columns_of(a, 0, half));
  const Tensor right = move_rows(columns_of(a, half, width), left.places);
  const Tensor corner = rows_of(left.packed, 0, half);
  const Tensor upper = substitute(steps, corner, rows_of(right, 0, half), {.unit_diagonal = true});
  const Tensor top = concat({corner, upper}, kColumns);
  if (half == height) return {top, left.pivots, left.places};

  const Tensor lower = rows_of(left.packed, half, height);
  const Lu rest = lu_by_halves(steps, rows_of(right, half, height) - matmul(lower, upper));
  const Tensor bottom = concat({move_rows(lower, rest.places), rest.packed}, kColumns);
  const Tensor then = concat({squeeze(counting_row(a, half), kRows), rest.places + half}, -1);
  const Tensor places = move_rows(unsqueeze(then, kColumns), left.places, /*back=*/true);
  return {concat({top, bottom}, kRows), concat({left.pivots, rest.pivots + half}, -1),
          squeeze(places, kColumns)};
}

}  // namespace

Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options) {
  return substitute(Steps(a.size(kRows)), a, b, options);
}

Tensor cholesky(const Tensor& a) {
  const Tensor upper = cholesky_of_rows(Steps(a.size(kRows)), transpose(a));
  return triangle_of(transpose(upper), /*upper=*/false);
}

Lu lu(const Tensor& a) { return lu_by_halves(Steps(std::min(a.size(kRows), a.size(kColumns))), a); }

Tensor places_after(const Tensor& pivots, std::int64_t rows) {
  const auto step = [](const Position& k, const Tensors& state) {
    return Tensors{after_swap(state[0], k.value(), k.column(state[1])), state[1]};
  };
  const Tensor row = unsqueeze(pivots, kRows);
  const std::int64_t count = pivots.size(-1);
  return squeeze(Steps(count).run(0, count, false, {counting_row(row, rows), row}, step)[0], kRows);
}

Tensor product_of(const Tensor& x) {
  const auto step = [](const Position& k, const Tensors& state) {
    return Tensors{state[0] * k.column(state[1]), state[1]};
  };
  const Shape batch = leading(x.shape(), 1);
  const Tensors start = {ones(joined(batch, {1, 1}), x.dtype()), unsqueeze(x, kRows)};
  return reshaped(Steps(x.size(-1)).run(0, x.size(-1), false, start, step)[0], batch);
}

}  // namespace gradatim::linalg::elimination
