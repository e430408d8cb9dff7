#pragma once

#include <gradatim/base.h>

namespace gradatim {

// Steps between neighbours along each axis, in elements.
using Strides = std::vector<std::int64_t>;

inline constexpr int kMaxRank = 16;
// Far beyond any memory, and low enough that no byte count or offset overflows.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

std::int64_t numel(const Shape& shape);
Strides contiguous_strides(const Shape& shape);

// Throws unless the extents are not negative and within the limits above.
void check_shape(const Shape& shape);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

}  // namespace gradatim
