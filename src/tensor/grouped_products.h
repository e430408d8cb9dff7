#pragma once

#include <gradatim/tensor.h>

#include "ir/grouped_product.h"

namespace gradatim::detail {

// Records one of the composites of ir/grouped_product.h.
Tensor grouped_product(std::string_view name, const Tensor& a, const Tensor& b,
                       const Tensor& offsets);

// The first row of each group.
Tensor group_starts(const Tensor& offsets);

}  // namespace gradatim::detail
