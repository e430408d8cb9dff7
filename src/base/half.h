// The two 16-bit floating-point formats, held as their bits. Widening is exact. Narrowing rounds
// to nearest even, and keeps a NaN a NaN. Neither depends on the floating-point mode.
#pragma once

#include <bit>
#include <cstdint>

namespace gradatim {

namespace detail {

inline constexpr std::uint32_t kF32Infinity = 0x7f80'0000;
inline constexpr std::uint32_t kF32Magnitude = 0x7fff'ffff;
// f32 has 13 more bits of fraction than f16, and its exponent's bias is greater by 112.
inline constexpr std::uint32_t kF16Rebias = 112U << 23;

// bits / 2^shift, to nearest even.
constexpr std::uint32_t shift_rounding(std::uint32_t bits, std::uint32_t shift) {
  const std::uint32_t odd = (bits >> shift) & 1;
  return (bits + (1U << (shift - 1)) - 1 + odd) >> shift;
}

}  // namespace detail

constexpr float bf16_to_f32(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

constexpr std::uint16_t f32_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool nan = (bits & detail::kF32Magnitude) > detail::kF32Infinity;
  return static_cast<std::uint16_t>(nan ? (bits >> 16) | 0x40 : detail::shift_rounding(bits, 16));
}

constexpr float f16_to_f32(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  std::uint32_t wide = (magnitude << 13) + detail::kF16Rebias;
  if (magnitude >= 0x7c00) {
    wide |= detail::kF32Infinity;
  } else if (magnitude < 0x0400) {
    wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  return std::bit_cast<float>(sign | wide);
}

constexpr std::uint16_t f32_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & detail::kF32Magnitude;
  std::uint32_t narrow = 0;
  if (magnitude > detail::kF32Infinity) {
    narrow = 0x7e00;
  } else if (magnitude >= std::bit_cast<std::uint32_t>(0x1p16F)) {
    narrow = 0x7c00;
  } else if (magnitude >= std::bit_cast<std::uint32_t>(0x1p-14F)) {
    narrow = detail::shift_rounding(magnitude - detail::kF16Rebias, 13);
  } else if (magnitude >= std::bit_cast<std::uint32_t>(0x1p-25F)) {
    // A subnormal: a count of 2^-24, with the leading one written out.
    narrow = detail::shift_rounding((magnitude & 0x7f'ffff) | 0x80'0000, 126 - (magnitude >> 23));
  }
  return static_cast<std::uint16_t>(((bits >> 16) & 0x8000) | narrow);
}

}  // namespace gradatim
