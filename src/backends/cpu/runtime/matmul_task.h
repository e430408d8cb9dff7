// A contraction, as matrix products inside loops.
#pragma once

#include <array>
#include <memory>

#include "backends/cpu/runtime/kernel_task.h"
#include "backends/cpu/runtime/product_grid.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

// Every loop has strides for a, b and c, in that order.
struct MatmulCall {
  std::array<Address, 3> tensors;
  // Each iteration of `batch` has its own c, to which every iteration of `summed` adds a product.
  Loops batch;
  Loops summed;
  Loop rows;
  Loop columns;
  Loop depth;
  bool accumulate = false;

  bool is_one_product() const { return batch.empty() && summed.empty(); }
  ProductExtents extents() const { return {rows.extent, columns.extent, depth.extent}; }
  // One product, with extents and strides but no data.
  Product product() const;
};

// A pointwise LoopKernel over the rows and the columns of c.
struct EpilogueCall {
  KernelId kernel;
  std::vector<Address> tensors;
  Strides row_strides;
  Strides column_strides;
};

// Only a call that is one product may have an epilogue, or a grid with several layers. `terms` then
// has room for a dense c for each layer but the first, and a second task adds those up.
Tasks make_matmul_tasks(MatmulCall call, Multiplier multiplier, const ProductGrid& grid,
                        int threads, Address terms, std::optional<EpilogueCall> epilogue);

}  // namespace gradatim::cpu
