// Arithmetic on elements, for the tasks that are not generated.
#pragma once

#include <gradatim/base.h>

#include "base/error.h"

namespace gradatim::cpu {

// Calls `function` with a zero of the type that adds as `dtype` does. Integers are unsigned, which
// makes them wrap around.
template <class Function>
auto with_number_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::u8: return function(std::uint8_t{});
    case DType::i32: return function(std::uint32_t{});
    case DType::i64: return function(std::uint64_t{});
    case DType::f32: return function(float{});
    case DType::f64: return function(double{});
    default: fail("{} cannot be added", to_string(dtype));
  }
}

}  // namespace gradatim::cpu
