#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace gradatim::simulated_gpu {

// To the nearest value with 10 bits of mantissa, ties away from zero, as `cvt.rna.tf32.f32` does.
inline void round_to_tf32(std::span<float> values) {
  constexpr std::uint32_t kLastBit = 1 << 13;
  for (float& x : values) {
    if (std::isfinite(x))
      x = std::bit_cast<float>((std::bit_cast<std::uint32_t>(x) + kLastBit / 2) & ~(kLastBit - 1));
  }
}

}  // namespace gradatim::simulated_gpu
