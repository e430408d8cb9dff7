// The inner loops of a matrix product, on blocks that fit the caches.
#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/runtime/packer.h"

namespace gradatim::cpu {

class Microkernel {
 public:
  explicit Microkernel(const Panels& panels) : panels_(panels) {}
  Microkernel(const Microkernel&) = delete;
  Microkernel& operator=(const Microkernel&) = delete;
  virtual ~Microkernel() = default;

  // How it wants b packed. With pairs it insists, and the rows of a must be dense. Without, a may
  // have any strides, and b may also be any matrix with dense rows.
  const Panels& panels() const { return panels_; }

  // Gets ready for products with these extents, and these strides of a and c. Returns the scratch
  // that they need.
  virtual std::int64_t prepare(const Product& /*product*/) { return 0; }
  virtual void multiply(const Frame& frame, const Product& product) const = 0;

 private:
  Panels panels_;
};

// The sizes to prepare for: of the first and the last block, when an extent is cut into blocks.
inline std::array<std::int64_t, 2> block_sizes(std::int64_t extent, std::int64_t block) {
  return {std::min(extent, block), (extent - 1) % block + 1};
}

using MicrokernelPtr = std::shared_ptr<Microkernel>;

// The product for one panel of columns. The rows of b and c are dense; strides are in bytes.
using TileKernel = void(std::int64_t rows, std::int64_t columns, std::int64_t depth,
                        const std::byte* a, std::int64_t a_row_stride, std::int64_t a_column_stride,
                        const std::byte* b, std::int64_t b_row_stride, std::byte* c,
                        std::int64_t c_row_stride, std::int64_t accumulate);

// Generated register tiles, which need no `prepare`.
class Tiles final : public Microkernel {
 public:
  // The kernels are for whole panels, and for narrower ones.
  Tiles(const Panels& panels, KernelId full, KernelId partial)
      : Microkernel(panels), full_(full), partial_(partial) {}

  void multiply(const Frame& frame, const Product& product) const override {
    const auto& [a, b, c, rows, columns, depth, accumulate, panel_bytes] = product;
    const std::int64_t width = panels().width;
    for (std::int64_t first = 0; first < columns; first += width) {
      const std::int64_t count = std::min(width, columns - first);
      const std::byte* panel =
          panel_bytes > 0 ? b.data + first / width * panel_bytes : b.from(0, first).data;
      frame.kernel<TileKernel>(count == width ? full_ : partial_)(
          rows, count, depth, a.data, a.row_stride, a.column_stride, panel, b.row_stride,
          c.from(0, first).data, c.row_stride, accumulate ? 1 : 0);
    }
  }

 private:
  KernelId full_;
  KernelId partial_;
};

}  // namespace gradatim::cpu
