#pragma once

#include <gradatim/base.h>

#include <optional>

namespace gradatim {

// The inverse of to_string(DType).
std::optional<DType> parse_dtype(std::string_view name);

// u8, i32 or i64.
bool is_integer(DType dtype);
// f16 or bf16: types that are stored and converted, but not computed in.
bool is_half(DType dtype);

}  // namespace gradatim
