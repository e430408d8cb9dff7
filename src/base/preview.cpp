#include "base/preview.h"

#include <fmt/ranges.h>

#include <functional>

#include "base/half.h"
#include "base/shape.h"

namespace gradatim {
namespace {

constexpr std::int64_t kShownElements = 16;
// Of a tensor with more elements than this, rows show only so many positions at each axis's ends.
constexpr std::int64_t kMostForWholeRows = 256;
constexpr std::int64_t kEdgePositions = 3;

template <class T>
T load(const std::byte* element) {
  return *reinterpret_cast<const T*>(element);
}

std::string spell(DType dtype, const std::byte* element) {
  switch (dtype) {
    case DType::boolean:
    case DType::u8: return fmt::to_string(load<std::uint8_t>(element));
    case DType::i32: return fmt::to_string(load<std::int32_t>(element));
    case DType::i64: return fmt::to_string(load<std::int64_t>(element));
    case DType::f16: return fmt::to_string(f16_to_f32(load<std::uint16_t>(element)));
    case DType::bf16: return fmt::to_string(bf16_to_f32(load<std::uint16_t>(element)));
    case DType::f32: return fmt::to_string(load<float>(element));
    case DType::f64: break;
  }
  return fmt::to_string(load<double>(element));
}

// The block of `shape` from `axis` on, whose first element is number `first`.
std::string block(const Shape& shape, std::size_t axis, std::int64_t first,
                  const std::function<std::string(std::int64_t)>& element) {
  if (axis == shape.size()) return element(first);
  const std::int64_t stride = numel(Shape(shape.begin() + axis + 1, shape.end()));
  const bool is_cut = numel(shape) > kMostForWholeRows && shape[axis] > 2 * kEdgePositions;
  std::vector<std::string> parts;
  for (std::int64_t i = 0; i < shape[axis]; ++i) {
    if (is_cut && i == kEdgePositions) {
      parts.emplace_back("...");
      i = shape[axis] - kEdgePositions;
    }
    parts.push_back(block(shape, axis + 1, first + i * stride, element));
  }
  const std::size_t inner_axes = shape.size() - axis - 1;
  const std::string separator =
      inner_axes == 0 ? ", " : "," + std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
  return fmt::format("{{{}}}", fmt::join(parts, separator));
}

}  // namespace

std::string format_rows(DType dtype, const Shape& shape, const std::byte* data) {
  if (shape.empty() || numel(shape) == 0) return preview(dtype, shape, data);
  std::size_t width = 0;
  const auto element = [&](std::int64_t i) {
    const std::string text = spell(dtype, data + i * size_of(dtype));
    if (shape.size() > 1) width = std::max(width, text.size());
    return fmt::format("{:>{}}", text, width);
  };
  block(shape, 0, 0, element);  // Finds the width.
  return fmt::format("{}{}{}{}", to_string(dtype), to_string(shape), shape.size() > 1 ? '\n' : ' ',
                     block(shape, 0, 0, element));
}

std::string preview(DType dtype, const Shape& shape, const std::byte* data) {
  std::string text = fmt::format("{}{} {{", to_string(dtype), to_string(shape));
  for (std::int64_t i = 0; i < std::min(numel(shape), kShownElements); ++i) {
    text += (i == 0 ? "" : ", ") + spell(dtype, data + i * size_of(dtype));
  }
  return text + (numel(shape) > kShownElements ? ", ...}" : "}");
}

}  // namespace gradatim
