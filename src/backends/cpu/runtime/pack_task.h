// Packs a whole operand once, with all the threads, for products that would each have packed it.
#pragma once

#include "backends/cpu/runtime/multiplier.h"

namespace gradatim::cpu {

struct PackCall {
  Packer packer;
  Address from, to;
  // Of the source, in bytes.
  std::int64_t row_stride, column_stride;
  std::int64_t rows, columns;
  // Only for a right operand.
  std::optional<PackedMatrix> layout;
};

std::unique_ptr<Task> make_pack_task(const PackCall& call, int threads);

}  // namespace gradatim::cpu
