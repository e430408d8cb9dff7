#include "autodiff/grouped_product_vjp.h"

#include <gradatim/ops.h>

#include "base/dtype.h"
#include "tensor/grouped_products.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

bool is_result_of(const Tensor& x, ir::OpKind kind) {
  return node_of(x).role == Role::op && node_of(x).kind == kind;
}

// The cotangent of a result that was rounded to f16 or bf16 is read in that dtype.
Tensor as_stored(const Tensor& x) {
  const bool is_widened = x.dtype() == DType::f32 && is_result_of(x, ir::OpKind::convert) &&
                          is_half(node_of(x).inputs[0].dtype());
  return is_widened ? node_of(x).inputs[0] : x;
}

// Whether the matrices are a transposed view, as a linear layer's weights are.
bool are_transposed(const Tensor& matrices) {
  return is_result_of(matrices, ir::OpKind::transpose) &&
         node_of(matrices).attributes.integers("order") == ir::Integers{0, 2, 1};
}

}  // namespace

std::vector<Tensor> grouped_product_vjp(const Node& node, const Tensor& cotangent,
                                        const std::vector<bool>& wanted) {
  const Tensor& a = node.inputs[0];
  const Tensor& b = node.inputs[1];
  const Tensor d = as_stored(cotangent);
  const auto rows = [&](const Tensor& x, const Tensor& matrices) {
    return grouped_product(ir::kGroupedRows, x, matrices, node.inputs[2]);
  };
  const auto depth = [&](const Tensor& x, const Tensor& y) {
    return grouped_product(ir::kGroupedDepth, x, y, node.inputs[2]);
  };
  const auto gradient = [&](std::size_t operand) {
    if (node.attributes.text("name") == ir::kGroupedDepth)
      return operand == 0 ? rows(b, transpose(d, 1, 2)) : rows(a, d);
    if (operand == 0) return rows(d, transpose(b, 1, 2));
    // A gradient that lies in memory as its weight does makes the update quick.
    return are_transposed(b) ? transpose(depth(d, a), 1, 2) : depth(a, d);
  };
  std::vector<Tensor> gradients(wanted.size());
  for (const std::size_t i : {0, 1}) {
    if (wanted[i]) gradients[i] = converted(gradient(i), node.inputs[i].dtype());
  }
  return gradients;
}

}  // namespace gradatim::detail
