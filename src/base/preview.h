#pragma once

#include <gradatim/base.h>

namespace gradatim {

// The type and the first elements of a dense tensor: "f32[2] {1, 2.5}".
std::string preview(DType dtype, const Shape& shape, const std::byte* data);

// The type, then a line for each row, with the columns lined up. A vector stays on the type's line.
std::string format_rows(DType dtype, const Shape& shape, const std::byte* data);

}  // namespace gradatim
