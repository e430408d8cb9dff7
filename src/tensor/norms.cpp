#include <gradatim/ops.h>

#include "tensor/composite.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

struct Norm {
  bool centered;
  bool weighted;
  bool biased;
  double eps;

  // Operands: x, then the weight and the bias if there are any.
  std::vector<Tensor> operator()(const std::vector<Tensor>& operands) const {
    Tensor y = operands[0];
    if (centered) y = y - mean(y, -1, /*keep_dims=*/true);
    y = y * rsqrt(mean(square(y), -1, /*keep_dims=*/true) + eps);
    if (weighted) y = y * operands[1];
    if (biased) y = y + operands.back();
    return {y};
  }
};

Tensor normalize(std::string_view name, bool centered, const Input& x, const Tensor& weight,
                 const Tensor& bias, double eps) {
  const Call call(name, x.site);
  const Shape row = {x.size(-1)};
  std::vector<Tensor> operands = {widened_floating(x)};
  DType dtype = x.dtype();
  for (const Tensor& affine : {weight, bias}) {
    if (!affine.defined()) continue;
    if (affine.shape() != row) {
      reject("a weight or bias for {} must be shaped {}, not {}", describe(x), to_string(row),
             to_string(affine.shape()));
    }
    operands.push_back(affine);
    dtype = promote(dtype, affine.dtype());
  }
  for (Tensor& operand : operands) operand = converted(operand, compute_dtype(dtype));

  const Norm norm{centered, weight.defined(), bias.defined(), eps};
  ir::Attributes attributes = {{"biased", std::int64_t{norm.biased}},
                               {"eps", eps},
                               {"name", std::string(name)},
                               {"weighted", std::int64_t{norm.weighted}}};
  return converted(record_composite(std::move(operands), std::move(attributes), norm)[0], dtype);
}

}  // namespace

Tensor rms_norm(const Input& x, const Tensor& weight, double eps) {
  return normalize("rms_norm", /*centered=*/false, x, weight, {}, eps);
}

Tensor layer_norm(const Input& x, const Tensor& weight, const Tensor& bias, double eps) {
  return normalize("layer_norm", /*centered=*/true, x, weight, bias, eps);
}

}  // namespace gradatim
