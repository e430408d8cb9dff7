#include "base/dtype.h"

#include <array>

namespace gradatim {
namespace {

struct Row {
  std::string_view name;
  std::size_t size;
};

// In the order of the enum.
constexpr std::array<Row, 8> kRows = {{{"bool", 1},
                                       {"u8", 1},
                                       {"i32", 4},
                                       {"i64", 8},
                                       {"f16", 2},
                                       {"bf16", 2},
                                       {"f32", 4},
                                       {"f64", 8}}};

}  // namespace

std::string_view to_string(DType dtype) { return kRows.at(static_cast<std::size_t>(dtype)).name; }
std::size_t size_of(DType dtype) { return kRows.at(static_cast<std::size_t>(dtype)).size; }

bool is_floating(DType dtype) { return dtype >= DType::f16; }
bool is_integer(DType dtype) { return dtype != DType::boolean && !is_floating(dtype); }
bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kRows.size(); ++i) {
    if (kRows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace gradatim
