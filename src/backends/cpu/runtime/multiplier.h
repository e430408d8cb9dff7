// A matrix product on one thread, in blocks that fit the caches.
//
// A block of b is packed, and stays in the second-level cache while strips of a pass it. The
// strips come from wherever they lie: a register tile uses each element of a many times.
#pragma once

#include <functional>
#include <optional>

#include "backends/cpu/runtime/microkernel.h"

namespace gradatim::cpu {

// A rectangle of c.
struct ProductBlock {
  Range rows;
  Range columns;
};

// All of a right operand, packed: the panels of one block of the depth, then those of the next.
struct PackedMatrix {
  Panels panels;
  std::int64_t depth;
  std::int64_t columns;
  std::int64_t depth_block;

  std::int64_t bytes() const {
    return depth == 0 ? 0 : offset(depth - 1, columns + panels.width - 1);
  }
  // Of the panel that holds an element.
  std::int64_t offset(std::int64_t k, std::int64_t column) const;
};

class Multiplier {
 public:
  struct Setup {
    MicrokernelPtr microkernel;
    // For the operands that it packs itself.
    std::optional<Packer> a, b;
    // Whether the microkernel could not read a where it lies.
    bool must_pack_a = false;
    // Whether b is a PackedMatrix.
    bool b_is_packed = false;
    // Sums are made of pieces of this length, so it alone decides their bits.
    std::int64_t depth_block;
  };
  // Takes each block of c as soon as it is complete.
  using Epilogue = std::function<void(const ProductBlock&)>;

  // It packs b again for each so many rows.
  static constexpr std::int64_t kBlockRows = 576;

  explicit Multiplier(Setup setup) : setup_(std::move(setup)) {}

  // Gets ready for a `multiply` with the same arguments, and returns the scratch that it needs.
  std::int64_t prepare(const Product& whole, const ProductBlock& block, Range depth);
  // Enough for any part of that block and depth, with tiles.
  std::int64_t scratch_bound(const ProductBlock& block, Range depth) const;
  // What `multiply` writes in packing.
  std::int64_t packed_bytes(const ProductBlock& block, Range depth) const;
  // Computes one block of c, from a part of the depth. A PackedMatrix is entered at the start of a
  // panel and of a block.
  void multiply(const Frame& frame, const Product& whole, const ProductBlock& block, Range depth,
                const Epilogue& epilogue = nullptr) const;

 private:
  struct Blocking;

  Blocking blocking_for(const ProductBlock& block, Range depth) const;

  Setup setup_;
};

}  // namespace gradatim::cpu
