// Array's elements, and with them the meaning of the convert op.
#include <cmath>
#include <cstring>
#include <limits>

#include "base/half.h"
#include "ir/interpreter.h"

namespace gradatim::ir {
namespace {

template <class T>
T load(const Array& array, std::int64_t index) {
  T value;
  std::memcpy(&value, array.bytes.data() + (index * sizeof(T)), sizeof(T));
  return value;
}

template <class T>
void save(Array& array, std::int64_t index, T value) {
  std::memcpy(array.bytes.data() + (index * sizeof(T)), &value, sizeof(T));
}

template <class T>
T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(value);
}

}  // namespace

Array Array::of(Type type) {
  std::vector<std::byte> bytes(type.bytes());
  return {std::move(type), std::move(bytes)};
}

double Array::real(std::int64_t index) const {
  switch (type.dtype) {
    case DType::f16: return f16_to_f32(load<std::uint16_t>(*this, index));
    case DType::bf16: return bf16_to_f32(load<std::uint16_t>(*this, index));
    case DType::f32: return load<float>(*this, index);
    case DType::f64: return load<double>(*this, index);
    default: return static_cast<double>(integer(index));
  }
}

std::int64_t Array::integer(std::int64_t index) const {
  switch (type.dtype) {
    case DType::boolean: return load<std::uint8_t>(*this, index) != 0 ? 1 : 0;
    case DType::u8: return load<std::uint8_t>(*this, index);
    case DType::i32: return load<std::int32_t>(*this, index);
    case DType::i64: return load<std::int64_t>(*this, index);
    default: return saturate<std::int64_t>(real(index));
  }
}

void Array::set_real(std::int64_t index, double value) {
  switch (type.dtype) {
    case DType::boolean: save(*this, index, value != 0); break;
    case DType::u8: save(*this, index, saturate<std::uint8_t>(value)); break;
    case DType::i32: save(*this, index, saturate<std::int32_t>(value)); break;
    case DType::i64: save(*this, index, saturate<std::int64_t>(value)); break;
    case DType::f16: save(*this, index, f32_to_f16(static_cast<float>(value))); break;
    case DType::bf16: save(*this, index, f32_to_bf16(static_cast<float>(value))); break;
    case DType::f32: save(*this, index, static_cast<float>(value)); break;
    case DType::f64: save(*this, index, value); break;
  }
}

void Array::set_integer(std::int64_t index, std::int64_t value) {
  switch (type.dtype) {
    case DType::boolean: save(*this, index, value != 0); break;
    case DType::u8: save(*this, index, static_cast<std::uint8_t>(value)); break;
    case DType::i32: save(*this, index, static_cast<std::int32_t>(value)); break;
    case DType::i64: save(*this, index, value); break;
    case DType::f64: save(*this, index, static_cast<double>(value)); break;
    // Straight to f32: going through f64 would round twice.
    default: set_real(index, static_cast<float>(value));
  }
}

}  // namespace gradatim::ir
