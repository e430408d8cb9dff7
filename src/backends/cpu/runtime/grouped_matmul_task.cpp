#include "backends/cpu/runtime/grouped_matmul_task.h"

#include <algorithm>

namespace gradatim::cpu {
namespace {

class GroupedMatmulTask final : public Task {
 public:
  GroupedMatmulTask(GroupedMatmulCall call, Multiplier multiplier, int threads)
      : call_(std::move(call)), multiplier_(std::move(multiplier)) {
    const auto [rows, columns, depth] = call_.whole.extents();
    const int parts = count_product_parts(rows * columns, depth, threads);
    cells_ = ProductGrid(call_.whole.extents(), parts, /*longest_sum=*/1,
                         /*cuts_depth=*/false)
                 .cells();
  }

  int parts() const override { return static_cast<int>(cells_.size()); }
  std::int64_t scratch_bytes() const override {
    const auto [rows, columns, depth] = call_.whole.extents();
    return multiplier_.scratch_bound({{0, rows}, {0, columns}}, {0, depth});
  }

  void run(const Frame& frame, int part) const override {
    for (const ProductBlock& block : cells_[part]) run(frame, block);
  }

 private:
  void run(const Frame& frame, const ProductBlock& block) const {
    const Range all_depth{0, call_.whole.depth.extent};
    // Offsets are clamped to what this block covers, which also makes bad ones harmless.
    const Range covered = call_.splits_rows ? block.rows : all_depth;
    std::int64_t begin = covered.begin;
    for (std::int64_t group = 0; group < call_.groups.extent; ++group) {
      const std::byte* offset = frame.at(call_.offsets) + group * call_.groups.strides[3];
      const Range own{
          begin, std::clamp(*reinterpret_cast<const std::int64_t*>(offset), begin, covered.end)};
      if (call_.splits_rows) {
        multiply(frame, group, {own, block.columns}, all_depth);
      } else {
        multiply(frame, group, block, own);
      }
      begin = own.end;
    }
    if (call_.splits_rows) multiply(frame, 0, {{begin, covered.end}, block.columns}, {0, 0});
  }

  // With no depth, it writes zeros.
  void multiply(const Frame& frame, std::int64_t group, const ProductBlock& block,
                Range depth) const {
    if (block.rows.size() == 0) return;
    const auto data = [&](std::size_t i) {
      return frame.at(call_.whole.tensors[i]) + group * call_.groups.strides[i];
    };
    Product product = call_.whole.product();
    product.c.data = data(2);
    if (depth.size() == 0) {
      fill_with_zeros(product.c.from(block.rows.begin, block.columns.begin), block.rows.size(),
                      block.columns.size());
      return;
    }
    product.a.data = data(0);
    product.b.data = data(1);
    multiplier_.multiply(frame, product, block, depth);
  }

  GroupedMatmulCall call_;
  Multiplier multiplier_;
  std::vector<std::vector<ProductBlock>> cells_;
};

}  // namespace

std::unique_ptr<Task> make_grouped_matmul_task(GroupedMatmulCall call, Multiplier multiplier,
                                               int threads) {
  return std::make_unique<GroupedMatmulTask>(std::move(call), std::move(multiplier), threads);
}

}  // namespace gradatim::cpu
