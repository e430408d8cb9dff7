#include "base/preview.h"

#include <fmt/format.h>

#include "base/half.h"
#include "base/shape.h"

namespace gradatim {
namespace {

constexpr std::int64_t kShownElements = 16;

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

}  // namespace

std::string preview(DType dtype, const Shape& shape, const std::byte* data) {
  std::string text = fmt::format("{}{} {{", to_string(dtype), to_string(shape));
  for (std::int64_t i = 0; i < std::min(numel(shape), kShownElements); ++i) {
    text += (i == 0 ? "" : ", ") + spell(dtype, data + i * size_of(dtype));
  }
  return text + (numel(shape) > kShownElements ? ", ...}" : "}");
}

}  // namespace gradatim
