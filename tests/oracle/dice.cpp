#include "oracle/dice.h"

#include <cmath>
#include <limits>

namespace gradatim::oracle {

ir::Array Dice::array(ir::Type type, double low, double high) {
  ir::Array result = ir::Array::of(std::move(type));
  const DType dtype = result.type.dtype;
  for (std::int64_t i = 0, count = result.type.numel(); i < count; ++i) {
    const double value = real(low, high);
    if (is_floating(dtype)) {
      result.set_real(i, value);
    } else {
      result.set_integer(i, dtype == DType::boolean ? value > 0 : std::llround(std::floor(value)));
    }
  }
  return result;
}

void Dice::add_special_values(ir::Array& array, double share) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (std::int64_t i = 0, count = array.type.numel(); i < count; ++i) {
    // An integer saturates.
    if (chance(share)) array.set_real(i, pick({std::nan(""), kInfinity, -kInfinity, 0., -0., -1.}));
  }
}

}  // namespace gradatim::oracle
