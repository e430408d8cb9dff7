#pragma once

#include <gradatim/ops.h>

namespace gradatim {

// In bf16 or f16, small updates and the squares of small gradients would round away.
inline DType working_type(DType dtype) { return dtype == DType::f64 ? DType::f64 : DType::f32; }

// Unlike astype, records nothing if there is nothing to convert.
inline Tensor in_dtype(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : astype(x, dtype);
}

inline Tensor widen(const Tensor& x) { return in_dtype(x, working_type(x.dtype())); }

}  // namespace gradatim
