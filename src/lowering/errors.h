#pragma once

#include <fmt/format.h>

#include "ir/origin.h"

namespace gradatim::lowering {

// What every device says of a gather or a scatter that fails.
inline Error index_error(std::int64_t index, std::int64_t extent, const ir::Origin& origin) {
  return Error(fmt::format("index {} is out of range for an axis of extent {}, {}. Indices, token "
                           "ids and labels must be at least 0 and less than the extent",
                           index, extent, describe(origin)),
               Error::Code::index_out_of_range);
}

}  // namespace gradatim::lowering
