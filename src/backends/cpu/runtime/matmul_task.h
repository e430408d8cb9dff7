// A contraction, as matrix products inside loops.
#pragma once

#include <array>
#include <memory>

#include "backends/cpu/runtime/multiplier.h"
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

  // One product, with extents and strides but no data.
  Product product() const;
};

// A rectangle of c.
struct ProductBlock {
  Range rows;
  Range columns;
};

// How many parts are worth making of so many results, each a sum of `depth` products.
int count_product_parts(std::int64_t results, std::int64_t depth, int threads);

// A grid of at most `count` blocks that covers c.
std::vector<ProductBlock> cut_into_blocks(const MatmulCall& call, int count);

class MatmulTask final : public Task {
 public:
  MatmulTask(MatmulCall call, std::unique_ptr<Multiplier> multiplier, int threads);

  int parts() const override { return parts_; }
  std::int64_t scratch_bytes() const override { return scratch_bytes_; }
  void run(const Frame& frame, int part) const override;

 private:
  Product product(const ProductBlock& block, bool accumulate) const;

  MatmulCall call_;
  std::unique_ptr<Multiplier> multiplier_;
  std::vector<ProductBlock> blocks_;
  int parts_ = 1;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace gradatim::cpu
