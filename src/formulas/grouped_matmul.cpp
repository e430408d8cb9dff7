#include <fmt/format.h>
#include <gradatim/compiler.h>
#include <gradatim/grouped_matmul.h>
#include <gradatim/ops.h>

#include "base/dtype.h"
#include "tensor/grouped_products.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

void check_grouped_operands(const Tensor& a, const Tensor& b, const Tensor& offsets) {
  if (std::min(a.rank(), b.rank()) != 2 || std::max(a.rank(), b.rank()) > 3) {
    reject("of {} and {}, one must be a matrix, and the other a matrix or one for each group",
           describe(a), describe(b));
  }
  if (a.size(-1) != b.size(-2)) {
    reject("cannot multiply {} by {}; the first needs as many columns as the second has rows",
           describe(a), describe(b));
  }
  if (!is_floating(a.dtype()) || !is_floating(b.dtype()))
    reject("{} and {} must be floating-point; use astype", describe(a), describe(b));
  const Tensor& matrices = a.rank() == 3 ? a : b;
  if (!is_integer(offsets.dtype()) || offsets.rank() != 1 ||
      (matrices.rank() == 3 && offsets.size(0) != matrices.size(0))) {
    reject("the offsets are {}, but must be one integer for each group of {}", describe(offsets),
           describe(matrices));
  }
}

Tensor checked_offsets(const Tensor& offsets, std::int64_t extent) {
  Tensor ends = converted(offsets, DType::i64);
  const Tensor is_ordered = group_starts(ends) <= ends;
  check(is_ordered & (ends <= extent),
        fmt::format("the offsets of a grouped product must be from 0 to {}, and never decrease. "
                    "Pass the running sum of the groups' sizes",
                    extent));
  return ends;
}

Tensor product_by_ranks(const Tensor& a, const Tensor& b, const Tensor& offsets) {
  if (b.rank() == 3)
    return grouped_product(ir::kGroupedRows, a, b, checked_offsets(offsets, a.size(0)));
  if (a.rank() == 3)
    return transpose(product_by_ranks(transpose(b, 0, 1), transpose(a, 1, 2), offsets), 0, 1);
  return grouped_product(ir::kGroupedDepth, transpose(a, 0, 1), b,
                         checked_offsets(offsets, b.size(0)));
}

}  // namespace

Tensor grouped_matmul(const Input& a, const Tensor& b, const Tensor& offsets) {
  const Call call("grouped_matmul", a.site);
  check_grouped_operands(a, b, offsets);
  const DType dtype = promote(a.dtype(), b.dtype());
  // In place of f32, the product reads f16 and bf16 as they are stored.
  const auto operand = [&](const Tensor& x) {
    return dtype == DType::f64 ? converted(x, dtype) : x;
  };
  const Tensor left = operand(a);
  return converted(product_by_ranks(left, operand(b), offsets), dtype);
}

}  // namespace gradatim
