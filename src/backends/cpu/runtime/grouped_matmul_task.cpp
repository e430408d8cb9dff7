#include "backends/cpu/runtime/grouped_matmul_task.h"

#include <algorithm>
#include <cstring>

namespace gradatim::cpu {
namespace {

class GroupedMatmulTask final : public Task {
 public:
  GroupedMatmulTask(GroupedMatmulCall call, std::unique_ptr<TileMultiplier> multiplier, int threads)
      : call_(std::move(call)), multiplier_(std::move(multiplier)) {
    const MatmulCall& whole = call_.whole;
    blocks_ = cut_into_blocks(whole, count_product_parts(whole.rows.extent * whole.columns.extent,
                                                         whole.depth.extent, threads));
  }

  int parts() const override { return static_cast<int>(blocks_.size()); }
  std::int64_t scratch_bytes() const override { return multiplier_->scratch_bound(); }

  void run(const Frame& frame, int part) const override {
    const ProductBlock& block = blocks_[part];
    const Range all_depth{0, call_.whole.depth.extent};
    // Offsets are clamped to what this part covers, which also makes bad ones harmless.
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

 private:
  // With no depth, it writes zeros.
  void multiply(const Frame& frame, std::int64_t group, const ProductBlock& block,
                Range depth) const {
    if (block.rows.size() == 0) return;
    const MatmulCall& whole = call_.whole;
    const auto data = [&](std::size_t i) {
      return frame.at(whole.tensors[i]) + group * call_.groups.strides[i] +
             block.rows.begin * whole.rows.strides[i] +
             block.columns.begin * whole.columns.strides[i] + depth.begin * whole.depth.strides[i];
    };
    Product product = whole.product();
    product.rows = block.rows.size();
    product.columns = block.columns.size();
    product.depth = depth.size();
    product.c.data = data(2);
    if (product.depth == 0) {
      for (std::int64_t row = 0; row < product.rows; ++row)
        std::memset(product.c.from(row, 0).data, 0, product.columns * product.c.column_stride);
      return;
    }
    product.a.data = data(0);
    product.b.data = data(1);
    multiplier_->multiply(frame, product);
  }

  GroupedMatmulCall call_;
  std::unique_ptr<TileMultiplier> multiplier_;
  std::vector<ProductBlock> blocks_;
};

}  // namespace

std::unique_ptr<Task> make_grouped_matmul_task(GroupedMatmulCall call,
                                               std::unique_ptr<TileMultiplier> multiplier,
                                               int threads) {
  return std::make_unique<GroupedMatmulTask>(std::move(call), std::move(multiplier), threads);
}

}  // namespace gradatim::cpu
