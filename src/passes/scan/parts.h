// A scan as parts that need nothing from one another, inside `parallel` ops.
#pragma once

#include "passes/core/builder.h"
#include "passes/scan/row_axes.h"

namespace gradatim::passes {

struct Cut {
  RowAxes rows;
  std::int64_t parts = 1;

  bool cuts(ir::Value value) const { return rows.axis[value] != RowAxes::kWhole; }
};

// The type that one part has of a value of the body.
ir::Type share_of(const ir::Graph& body, ir::Value value, std::span<const Cut> cuts);

// Adds one parallel op for each cut, the first outermost, and the scan of one part inside them all.
// They hold nothing else but views. A sum over the rows is made for each part, and added up after
// the outermost. Returns what stands for the scan's results.
std::vector<ir::Value> add_in_parts(Builder& out, const ir::Scan& scan,
                                    const std::vector<Cut>& cuts);

}  // namespace gradatim::passes
