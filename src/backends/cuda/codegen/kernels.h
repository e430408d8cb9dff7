// The generated kernels. Unlike the CPU's they are made for their extents and strides: divisions
// become multiplications, a row's values fit registers, and most need no test for a remainder.
// Equal layers still share them.
#pragma once

#include <string>

#include "backends/cuda/codegen/tiling.h"
#include "codegen/compiler.h"

namespace gradatim::cuda {

class GpuEmitter;

// Its first parameter is the address of the Status. Those that follow are listed below.
struct GpuKernel {
  // For errors and profilers, such as "gather".
  std::string kind;
  codegen::KernelSource source;
  std::int64_t blocks;
  int threads;
  // The number of the grid's threads that have work, and its code. A scan's kernel inlines it.
  std::int64_t busy_threads = 0;
  std::function<void(GpuEmitter&)> work;

  // That of its function.
  std::string name() const { return kind + "_" + source.key.hex().substr(0, 8); }
};

// In all of these, one that `is_predicated` does nothing once any command has failed.

// (tensors...), once for each of a `batch` of nests along the grid's second axis.
GpuKernel loop_nest_kernel(const lowering::Kernel& kernel, const Tiling& tiling, bool is_predicated,
                           int batch);

struct TiledKernel {
  lowering::Kernel kernel;
  Tiling tiling;
};

// (tensors...), for each of several different pointwise nests. Each has blocks of its own.
GpuKernel pointwise_nests_kernel(const std::vector<TiledKernel>& nests, bool is_predicated);

// A walk over indices. Loops have strides for the table, the indices and the other tensor.
struct Indexing {
  DType dtype;
  // Along these the indices differ, and along those they do not. Neither moves along the table's
  // indexed axis.
  Loops index_loops;
  Loops row_loops;
  // This many neighbours along the last of the row's loops are one aligned vector.
  int lanes;
  std::int64_t axis_extent;
  std::int64_t axis_stride;
  bool is_predicated;
};

// (table, indices, result, failure). An index out of range gives zeros, and sets the status to
// `failure` unless that is 0.
GpuKernel gather_kernel(const Indexing& indexing);

// A scatter sorts the updates along the last of `index_loops` by where they go. A key is an i64
// that holds an index and its position.
// (indices, keys, failure)
GpuKernel scatter_keys_kernel(const Indexing& indexing);
// (from, to, run): in each of `lists` lists of `length` distinct keys, merges pairs of sorted runs.
GpuKernel merge_kernel(std::int64_t lists, std::int64_t length);
// (table, sorted keys, updates). One thread owns each element, and adds to it in the updates'
// order.
GpuKernel scatter_add_kernel(const Indexing& indexing);

// (operand, result)
GpuKernel cumsum_kernel(DType dtype, const Loops& rows, const Loop& along, bool is_predicated);

// One pass of a merge sort. It leaves each run of a row in order: as a list of the positions of its
// first `size` elements. Loops have strides for the operand and the result.
struct SortPass {
  // The first pass sorts runs of this length, and each later one merges pairs of runs.
  static constexpr std::int64_t kFirstRun = 128;

  DType dtype;
  Loops rows;
  Loop along;
  std::int64_t size;
  bool descending;
  std::int64_t run = kFirstRun;

  // That one writes the result, in place of lists.
  bool is_last() const { return run >= along.extent; }
  // How many positions the list of a whole run holds, and all those of a row.
  std::int64_t per_run() const { return std::min(run, size); }
  std::int64_t per_row() const {
    return along.extent / run * per_run() + std::min(along.extent % run, size);
  }
};

// (operand, the lists of the pass before, its own lists or the result)
GpuKernel sort_kernel(const SortPass& pass, bool is_predicated);

// (condition, failure)
GpuKernel check_kernel();

}  // namespace gradatim::cuda
