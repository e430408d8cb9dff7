// Tasks that go round a body.
#pragma once

#include "ir/scan.h"
#include "lowering/program_builder.h"

namespace gradatim::codegen {

struct ScanViews {
  // They hold the first carries, and are changed where they lie.
  std::vector<View> carries;
  // All the steps in one view, or a view for each.
  std::vector<std::variant<View, std::vector<View>>> xs;
  std::vector<View> consts;
  std::vector<View> ys;
};

// A small body becomes a native loop, and any other a program of its own that runs once a step.
void lower_scan(ProgramBuilder& program, const ir::Scan& scan, const ScanViews& views);

void lower_parallel(ProgramBuilder& program, const ir::Op& op, std::span<const View> operands,
                    std::span<const View> results);

}  // namespace gradatim::codegen
