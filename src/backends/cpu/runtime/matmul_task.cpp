#include "backends/cpu/runtime/matmul_task.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace gradatim::cpu {
namespace {

// So many multiply-adds take as long as copying one element.
constexpr double kProductsPerElement = 16;
// Blocks start on a cache line of c, and hold whole register tiles.
constexpr std::int64_t kColumnGrain = 16;
constexpr std::int64_t kRowGrain = 8;

}  // namespace

Product MatmulCall::product() const {
  return {.a = {nullptr, rows.strides[0], depth.strides[0]},
          .b = {nullptr, depth.strides[1], columns.strides[1]},
          .c = {nullptr, rows.strides[2], columns.strides[2]},
          .rows = rows.extent,
          .columns = columns.extent,
          .depth = depth.extent,
          .accumulate = accumulate};
}

int count_product_parts(std::int64_t results, std::int64_t depth, int threads) {
  const double work =
      static_cast<double>(results) / kProductsPerElement * static_cast<double>(depth);
  return count_parts(static_cast<std::int64_t>(std::min<double>(work, kMaxElements)), results,
                     threads);
}

// The squarest blocks read the least of a and b.
std::vector<ProductBlock> cut_into_blocks(const MatmulCall& call, int count) {
  int down = 1;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (int candidate = 1; candidate <= count; ++candidate) {
    if (count % candidate != 0) continue;
    const std::int64_t read =
        ceil_div(call.rows.extent, candidate) +
        std::max(ceil_div(call.columns.extent, count / candidate), kColumnGrain);
    if (read < least) {
      least = read;
      down = candidate;
    }
  }
  const int across = count / down;
  std::vector<ProductBlock> blocks;
  for (int i = 0; i < count; ++i) {
    const ProductBlock block{share(call.rows.extent, down, i / across, kRowGrain),
                             share(call.columns.extent, across, i % across, kColumnGrain)};
    if (block.rows.size() > 0 && block.columns.size() > 0) blocks.push_back(block);
  }
  return blocks;
}

MatmulTask::MatmulTask(MatmulCall call, std::unique_ptr<Multiplier> multiplier, int threads)
    : call_(std::move(call)), multiplier_(std::move(multiplier)) {
  const std::int64_t batches = iterations(call_.batch);
  const std::int64_t results = batches * call_.rows.extent * call_.columns.extent;
  const int wanted =
      count_product_parts(results, call_.depth.extent * iterations(call_.summed), threads);
  // As few blocks as give every thread the same number.
  blocks_ =
      cut_into_blocks(call_, wanted / static_cast<int>(std::gcd<std::int64_t>(batches, wanted)));
  parts_ = static_cast<int>(std::min<std::int64_t>(wanted, batches * std::ssize(blocks_)));

  for (const ProductBlock& block : blocks_) {
    for (const bool later : {false, true}) {
      if (later && call_.summed.empty()) continue;
      const std::int64_t bytes = multiplier_->prepare(product(block, call_.accumulate || later));
      scratch_bytes_ = std::max(scratch_bytes_, bytes);
    }
  }
}

Product MatmulTask::product(const ProductBlock& block, bool accumulate) const {
  Product product = call_.product();
  product.rows = block.rows.size();
  product.columns = block.columns.size();
  product.accumulate = accumulate;
  return product;
}

void MatmulTask::run(const Frame& frame, int part) const {
  const Range items = share(iterations(call_.batch) * std::ssize(blocks_), parts_, part);
  const std::int64_t terms = iterations(call_.summed);
  for (std::int64_t item = items.begin; item < items.end; ++item) {
    const ProductBlock& block = blocks_[item % std::ssize(blocks_)];
    for (std::int64_t term = 0; term < terms; ++term) {
      std::array<std::intptr_t, 3> offsets{};
      advance(call_.batch, item / std::ssize(blocks_), offsets);
      advance(call_.summed, term, offsets);
      const auto data = [&](std::size_t i) {
        return frame.at(call_.tensors[i]) + offsets[i] + block.rows.begin * call_.rows.strides[i] +
               block.columns.begin * call_.columns.strides[i];
      };
      Product next = product(block, call_.accumulate || term > 0);
      next.a.data = data(0);
      next.b.data = data(1);
      next.c.data = data(2);
      multiplier_->multiply(frame, next);
    }
  }
}

}  // namespace gradatim::cpu
