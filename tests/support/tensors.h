// Checks on tensors and errors, for the tests of the public API.
#pragma once

#include <gmock/gmock.h>
#include <gradatim/autodiff.h>
#include <gradatim/compile.h>
#include <gradatim/ops.h>
#include <gradatim/scope.h>

#include <cmath>
#include <limits>

#include "support/errors.h"

namespace gradatim {

inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Values = std::vector<double>;

inline Values values(const Tensor& x) { return x.to_vector<double>(); }
inline std::vector<float> floats(const Tensor& x) { return x.to_vector<float>(); }

// Matches a list of values, in which NaN equals NaN.
inline auto near(const Values& expected, double tolerance = 1e-6) {
  return testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), expected);
}

// How an error names a line of the calling file.
inline std::string line_here(int offset = 0, Site site = Site::current()) {
  return std::string(site.file_name()) + ":" + std::to_string(site.line() + offset);
}

// Fixed, irregular values in [-1, 1].
inline Tensor wavy(const Shape& shape, double phase = 0) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  Values elements(count);
  for (std::size_t i = 0; i < count; ++i) elements[i] = std::sin(phase + 1 + 1.7 * i * (i + 3));
  return tensor(elements, shape);
}

inline Tensor wavy_f32(const Shape& shape, double phase = 0) {
  return tensor(wavy(shape, phase).to_vector<float>(), shape);
}

inline int count_of(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace gradatim
