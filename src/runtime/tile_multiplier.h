// Matrix products by generated register tiles: small ones, and those that oneDNN does not take.
#pragma once

#include "runtime/multiplier.h"

namespace gradatim::runtime {

// The product for one panel of columns. The rows of b and c are dense; strides are in bytes.
using TileKernel = void(std::int64_t rows, std::int64_t columns, std::int64_t depth,
                        const std::byte* a, std::int64_t a_row_stride, std::int64_t a_column_stride,
                        const std::byte* b, std::int64_t b_row_stride, std::byte* c,
                        std::int64_t c_row_stride, std::int64_t accumulate);

struct Tiles {
  // For panels of exactly `width` columns, and for narrower ones.
  KernelId full;
  KernelId partial;
  std::int64_t width;
  std::int64_t element_bytes;

  // The rows of b must be dense.
  void multiply(const Frame& frame, const Product& product) const;
};

// Takes any strides.
class TileMultiplier final : public Multiplier {
 public:
  explicit TileMultiplier(const Tiles& tiles) : tiles_(tiles) {}

  std::int64_t prepare(const Product& product) override;
  void multiply(const Frame& frame, const Product& product) const override;

 private:
  Tiles tiles_;
};

}  // namespace gradatim::runtime
