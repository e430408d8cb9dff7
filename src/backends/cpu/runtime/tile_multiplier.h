// Matrix products by generated register tiles.
#pragma once

#include <optional>

#include "backends/cpu/runtime/multiplier.h"

namespace gradatim::cpu {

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

  // The rows of b must be dense. With `panel_bytes`, b is the first of panels that lie so far
  // apart.
  void multiply(const Frame& frame, const Product& product, std::int64_t panel_bytes = 0) const;
};

// How an operand is read.
struct Reading {
  // The axis along which its elements are nearest.
  bool along_depth = true;
  // For bf16 or f16: a LoopKernel along that axis, which stores its first tensor in its second.
  std::optional<KernelId> widen;
};

// Takes any strides. It copies blocks of the operands that fit the caches, and lie as the tiles
// read them, so no whole copy of a transposed or narrow operand is ever held.
class TileMultiplier final : public Multiplier {
 public:
  TileMultiplier(const Tiles& tiles, const Reading& a, const Reading& b)
      : tiles_(tiles), a_(a), b_(b) {}

  std::int64_t prepare(const Product& product) override;
  // The scratch that is enough for products of any extents.
  std::int64_t scratch_bound() const;
  void multiply(const Frame& frame, const Product& product) const override;

 private:
  struct Blocking;

  Blocking blocking_for(const Product& product) const;
  void pack_b(const Frame& frame, const Blocking& blocking, const Product& block) const;
  Matrix pack_a(const Frame& frame, const Blocking& blocking, const Product& block) const;

  Tiles tiles_;
  Reading a_;
  Reading b_;
};

}  // namespace gradatim::cpu
