// A scan as one kernel. Each block runs the whole loop for its own rows. The kernels of a step are
// inlined one after another, with a barrier wherever a launch would have had to wait. Temporaries
// lie in shared memory. A thread loads its weights once, and its xs a step ahead.
#pragma once

#include <variant>

#include "backends/cuda/codegen/kernels.h"

namespace gradatim::cuda {

// An argument of an inlined kernel.
struct Place {
  enum class Base : std::uint8_t { number, parameter, shared, constant };

  Base base = Base::number;
  // The number of the parameter, or the bits of the constant.
  std::int64_t which = 0;
  // For a constant, from the status.
  std::int64_t offset = 0;
  // How far it moves in a round of each loop around the kernel, the outermost first.
  Strides steps;
  // Whether the innermost of those loops leaves its memory alone.
  bool is_read_only = false;

  auto operator<=>(const Place&) const = default;
};

struct InlinedKernel {
  GpuKernel kernel;
  std::vector<Place> arguments;
  // Where a thread does the work of several: whether each turn has its own code, and so can
  // preload.
  bool is_unrolled = false;
};

struct Barrier {};

struct BlockLoop {
  using Statement = std::variant<InlinedKernel, Barrier, BlockLoop>;

  std::int64_t rounds;
  // The parallel loops are the outermost, and have nothing else between them. They are the grid.
  lowering::Repeat::Order order;
  std::vector<Statement> body;
};

struct ScanKernel {
  BlockLoop loop;
  int threads;
  int parameters;
  std::int64_t shared_bytes;
  bool is_predicated;
};

// What a thread may keep in registers of the weights. All threads together then have 96 KiB.
inline constexpr std::int64_t kHeldBytesPerThread = 384;
inline constexpr int kMostScanThreads = 256;

// (a pointer for each parameter)
GpuKernel scan_kernel(ScanKernel scan);

}  // namespace gradatim::cuda
