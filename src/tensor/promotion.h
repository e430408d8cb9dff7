// PyTorch's rules for the dtype of a result.
#pragma once

#include <gradatim/tensor.h>

#include <functional>
#include <optional>

namespace gradatim::detail {

// The smallest dtype of the higher kind (bool, integer, floating) that holds both.
DType promote(DType a, DType b);

// Works out the common dtype of an op's operands. Tensors with axes decide it; those of rank 0,
// and after them numbers, count only if they are of a higher kind.
class Promotion {
 public:
  Promotion& add(const Tensor& x);
  Promotion& add(const Operand& x);
  DType dtype() const;

 private:
  std::optional<DType> with_axes_;
  std::optional<DType> rank_zero_;
  std::optional<DType> numbers_;
};

// The dtype in which arithmetic on `dtype` runs: f32 for f16 and bf16.
DType compute_dtype(DType dtype);
// The dtype of a result that is always floating: f32 for integers and bool.
DType floating_dtype(DType dtype);

// `x` in its compute dtype.
Tensor widened(const Tensor& x);
// The same for an op that takes only floating-point tensors.
Tensor widened_floating(const Tensor& x);

using Formula = std::function<Tensor(const Tensor&)>;
// The public op `name`: `formula` of `x` in f32 or f64, rounded once. Integers give f32.
Tensor in_compute_dtype(std::string_view name, const Input& x, const Formula& formula);

}  // namespace gradatim::detail
