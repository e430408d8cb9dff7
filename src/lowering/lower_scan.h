// Commands that repeat a body. They read the decisions of the passes from the op's attributes:
//
//   [native=1]        the loop is one kernel
//   [cached_bytes=N]  a tensor of up to N bytes stays in a cache from round to round
//   [on_chip=1]       it is part of one kernel, whose temporaries are its only quick memory. So the
//                     carries and a step's ys are made there, and then copied out
//   [staged=1]        a step's xs and ys pass through temporaries, so that all its other commands
//                     have the same addresses in every round
#pragma once

#include "lowering/builder.h"

namespace gradatim::lowering {

struct ScanViews {
  // They hold the first carries, and are changed where they lie.
  std::vector<View> carries;
  // All the steps in one view, or a view for each.
  std::vector<std::variant<View, std::vector<View>>> xs;
  std::vector<View> consts;
  std::vector<View> ys;
};

void lower_scan(CommandBuilder& out, const ir::Op& op, const ScanViews& views,
                std::optional<int> rank);

void lower_parallel(CommandBuilder& out, const ir::Op& op, std::span<const View> operands,
                    std::span<const View> results, std::optional<int> rank);

}  // namespace gradatim::lowering
