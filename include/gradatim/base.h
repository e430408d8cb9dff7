// Element types, shapes and the error that every function throws.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace gradatim {

// Arithmetic on bf16 and f16 runs in f32 and rounds its result.
enum class DType : std::uint8_t { boolean, u8, i32, i64, f16, bf16, f32, f64 };

std::string_view to_string(DType dtype);
std::size_t size_of(DType dtype);
bool is_floating(DType dtype);

// The C++ types that hold an element as it lies in memory.
template <class T>
concept Element =
    std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, std::int32_t> ||
    std::same_as<T, std::int64_t> || std::same_as<T, float> || std::same_as<T, double>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, bool>           ? DType::boolean
                                  : std::same_as<T, std::uint8_t> ? DType::u8
                                  : std::same_as<T, std::int32_t> ? DType::i32
                                  : std::same_as<T, std::int64_t> ? DType::i64
                                  : std::same_as<T, float>        ? DType::f32
                                                                  : DType::f64;

// Extents, outermost first. Elements lie in row-major order.
using Shape = std::vector<std::int64_t>;
// "[2,3]".
std::string to_string(const Shape& shape);

// The line of the user's program that errors and reports point to.
using Site = std::source_location;

// The part of a training step that an op belongs to.
enum class Phase : std::uint8_t { forward, backward, recompute, update };

// Bad input. The message names the cause, the place and the remedy.
class Error : public std::runtime_error {
 public:
  // For programs to act on. The wording of a message may change.
  enum class Code : std::uint8_t {
    invalid,
    // These three are raised by a step as it runs, before it changes any state.
    check_failed,
    nan_found,
    index_out_of_range,
    over_budget,
    out_of_memory,
    // A device, its driver or a library for it is missing, too old or broken.
    device_unavailable,
  };

  explicit Error(const std::string& message, Code code = Code::invalid)
      : std::runtime_error(message), code_(code) {}

  Code code() const { return code_; }

 private:
  Code code_;
};

// The library's version, as "major.minor.patch".
std::string_view version();

}  // namespace gradatim
