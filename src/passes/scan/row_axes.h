// Which axes of a scan's values are independent rows, such as those of a batch.
#pragma once

#include "ir/scan.h"

namespace gradatim::passes {

// One way to cut every step of a scan into parts that need nothing from one another.
struct RowAxes {
  static constexpr int kWhole = -1;

  // For each value of the body, the axis along which it is cut, or kWhole.
  std::vector<int> axis;
  // Whether each part has only its own term of the value, which is their sum.
  std::vector<bool> is_partial;
  // The number of parts must divide this.
  std::int64_t rows = 0;
};

// The scan with a constant for each reader, since a shared one would tie their axes together.
ir::Scan with_own_constants(ir::Scan scan);

// Every way that cuts a carry, or with no carry a y, those along outer axes first. Any of them can
// be combined. The scan must have its own constants.
std::vector<RowAxes> find_row_axes(const ir::Scan& scan);

}  // namespace gradatim::passes
