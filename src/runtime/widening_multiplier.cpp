#include "runtime/widening_multiplier.h"

#include <algorithm>
#include <array>

#include "base/shape.h"
#include "base/storage.h"
#include "runtime/kernel_task.h"

namespace gradatim::runtime {
namespace {

constexpr std::int64_t kFloat = sizeof(float);
// The most along either axis of a block. It stays in the last cache, and is still a large product.
constexpr std::int64_t kBlockExtent = 1024;
constexpr std::int64_t kBlockGrain = 16;

// The narrow operand, turned if need be so that its rows are what the kernel reads in one go.
struct Lines {
  Matrix matrix;
  std::int64_t count;
  std::int64_t length;
};

Lines lines_of(const Product& product, const Widening& widening) {
  const Matrix by_depth = widening.of_a ? product.a : product.b.transposed();
  const std::int64_t across = widening.of_a ? product.rows : product.columns;
  if (widening.along_depth) return {by_depth, across, product.depth};
  return {by_depth.transposed(), product.depth, across};
}

std::int64_t widened_bytes(const Lines& lines) {
  return round_up(lines.count * lines.length * kFloat, kAlignment);
}

void for_each_share(std::int64_t extent, const auto& visit) {
  const auto count = static_cast<int>(ceil_div(extent, kBlockExtent));
  for (int i = 0; i < count; ++i) visit(share(extent, count, i, kBlockGrain));
}

// Visits the part of the product that each block of a, or of b, is in.
void for_each_block(const Product& product, bool of_a, const auto& visit) {
  for_each_share(of_a ? product.rows : product.columns, [&](Range across) {
    const Range rows = of_a ? across : Range{0, product.rows};
    const Range columns = of_a ? Range{0, product.columns} : across;
    for_each_share(product.depth, [&](Range depth) { visit(rows, columns, depth); });
  });
}

// Its matrices still start where those of `product` do.
Product resized(Product product, Range rows, Range columns, Range depth) {
  product.rows = rows.size();
  product.columns = columns.size();
  product.depth = depth.size();
  product.accumulate |= depth.begin > 0;
  return product;
}

}  // namespace

Product Widening::widened(Product product, std::byte* data) const {
  const Matrix dense{data, lines_of(product, *this).length * kFloat, kFloat};
  (of_a ? product.a : product.b) = of_a == along_depth ? dense : dense.transposed();
  return product;
}

std::int64_t WideningMultiplier::prepare(const Product& product) {
  std::int64_t bytes = 0;
  for_each_block(product, widening_.of_a, [&](Range rows, Range columns, Range depth) {
    const Product part = resized(product, rows, columns, depth);
    const std::int64_t for_inner = inner_->prepare(widening_.widened(part));
    bytes = std::max(bytes, widened_bytes(lines_of(part, widening_)) + for_inner);
  });
  return bytes;
}

void WideningMultiplier::multiply(const Frame& frame, const Product& product) const {
  for_each_block(product, widening_.of_a, [&](Range rows, Range columns, Range depth) {
    Product part = resized(product, rows, columns, depth);
    part.a = product.a.from(rows.begin, depth.begin);
    part.b = product.b.from(depth.begin, columns.begin);
    part.c = product.c.from(rows.begin, columns.begin);

    const Lines lines = lines_of(part, widening_);
    const std::array addresses{reinterpret_cast<std::intptr_t>(lines.matrix.data),
                               reinterpret_cast<std::intptr_t>(frame.scratch)};
    const std::array line_strides{lines.matrix.row_stride, lines.length * kFloat};
    const std::array element_strides{lines.matrix.column_stride, kFloat};
    frame.kernel<LoopKernel>(convert_)(lines.count, lines.length, addresses.data(),
                                       line_strides.data(), element_strides.data());

    Frame rest = frame;
    rest.scratch += widened_bytes(lines);
    inner_->multiply(rest, widening_.widened(part, frame.scratch));
  });
}

}  // namespace gradatim::runtime
