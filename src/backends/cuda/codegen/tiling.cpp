#include "backends/cuda/codegen/tiling.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace gradatim::cuda {
namespace {

using lowering::Kernel;
using lowering::LoopNest;
using lowering::View;

constexpr std::int64_t kMostLanes = 8;
constexpr int kUsualBlock = 256;
// A thread of a larger block has too few registers.
constexpr std::int64_t kLargestBlock = 512;
// More threads share a row only when each would otherwise have more vectors than this.
constexpr std::int64_t kUsualSteps = 6;
// The registers that the values of a row may take, in all the threads of a block and in one.
constexpr std::int64_t kBlockRegisters = 24 << 10;
constexpr std::int64_t kThreadRegisters = 96;

bool is_in_memory(const View& view) { return view.address.buffer != lowering::Address::kNoBuffer; }

// The bytes of one element of each tensor that is dense along the loop and moves along `other`.
std::int64_t dense_bytes(const LoopNest& nest, const Loop& loop, const Loop& other) {
  std::int64_t bytes = 0;
  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    const View& view = nest.tensors[i];
    if (is_in_memory(view) && loop.strides[i] == view.element_bytes() && other.strides[i] != 0)
      bytes += view.element_bytes();
  }
  return bytes;
}

// In the order of the first result's memory, so that neighbouring threads write neighbours.
Loops in_memory_order(Loops loops, const Kernel& kernel) {
  const int result = kernel.stores().front().tensor;
  std::ranges::stable_sort(loops, std::greater{},
                           [&](const Loop& loop) { return std::abs(loop.strides[result]); });
  return coalesce(loops);
}

Tiling walk_of(const LoopNest& nest) {
  Tiling tiling{.rows = loops_over(nest.shape, nest.tensors),
                .along = Loop::once(nest.tensors.size())};
  if (nest.axis) {
    tiling.along = tiling.rows[*nest.axis];
    tiling.rows.erase(tiling.rows.begin() + *nest.axis);
  }
  // The results of a reduction are small, and say nothing of how its operands lie.
  tiling.rows = nest.axis ? coalesce(tiling.rows) : in_memory_order(tiling.rows, nest.kernel);
  if (tiling.rows.empty()) tiling.rows.push_back(Loop::once(nest.tensors.size()));
  return tiling;
}

// A vector's width divides `per_thread`.
void choose_vectors(Tiling& tiling, const LoopNest& nest, const lowering::CommandList& list,
                    std::int64_t per_thread = kMostLanes) {
  const Loop& loop = tiling.is_by_rows ? tiling.along : tiling.rows.back();
  const auto is_dense = [&](std::size_t i) {
    return is_in_memory(nest.tensors[i]) && loop.strides[i] == nest.tensors[i].element_bytes();
  };
  std::int64_t widest = 0;
  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    if (is_dense(i)) widest = std::max(widest, nest.tensors[i].element_bytes());
  }
  if (widest > 0)
    tiling.lanes = static_cast<int>(
        std::gcd(std::min(kVectorBytes / widest, kMostLanes), std::gcd(loop.extent, per_thread)));

  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    std::int64_t alignment = is_dense(i) ? list.alignment_of(nest.tensors[i]) : 1;
    for (const Loop& other : tiling.rows) {
      if (&other != &loop) alignment = std::gcd(alignment, other.strides[i]);
    }
    if (!tiling.is_by_rows) alignment = std::gcd(alignment, tiling.along.strides[i]);
    tiling.is_vector.push_back(is_dense(i) && alignment % (tiling.lanes * loop.strides[i]) == 0);
  }
}

int threads_for_row(std::int64_t pieces) {
  const std::int64_t wanted =
      pieces <= kWarpSize
          ? pieces
          : std::clamp<std::int64_t>(ceil_div(pieces, kUsualSteps), kWarpSize, kLargestBlock);
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
}

bool fits_registers(const Tiling& tiling, const Kernel& kernel) {
  // One more for the values that are computed from the loads.
  std::int64_t words = 1;
  for (const Kernel::Node& node : kernel.nodes()) {
    if (node.role == Kernel::Role::load && !node.per_row && tiling.along.strides[node.tensor] != 0)
      words += size_of(node.dtype) == 8 ? 2 : 1;
  }
  const std::int64_t room = std::min(kThreadRegisters, kBlockRegisters / tiling.threads_per_block);
  return tiling.steps() <= kUsualSteps && tiling.steps() * tiling.lanes * words <= room;
}

std::int64_t row_length(const LoopNest& nest) { return nest.axis ? nest.shape[*nest.axis] : 1; }

// A shuffle takes about as long as this many multiply-adds.
constexpr std::int64_t kTermsPerShuffle = 8;

std::int64_t useful_threads_per_row(const LoopNest& nest) {
  const std::int64_t wanted =
      ceil_div(row_length(nest), nest.kernel.has_dot() ? kTermsPerShuffle : 1);
  return std::min<std::int64_t>(kWarpSize, std::bit_ceil(static_cast<std::uint64_t>(wanted)));
}

}  // namespace

void hash_into(Hasher& hasher, const Loops& loops) {
  hasher.add(loops.size());
  for (const Loop& loop : loops) {
    hasher.add(loop.extent);
    hasher.add(loop.strides);
  }
}

void Tiling::hash_into(Hasher& hasher) const {
  cuda::hash_into(hasher, rows);
  cuda::hash_into(hasher, {along});
  hasher.add(std::vector<int>{is_by_rows, lanes, threads_per_row, threads_per_block, is_unrolled});
  hasher.add(std::vector<int>(is_vector.begin(), is_vector.end()));
}

Tiling choose_tiling(const LoopNest& nest, const lowering::CommandList& list) {
  Tiling tiling = walk_of(nest);
  const Loop& last = tiling.rows.back();
  tiling.is_by_rows = tiling.along.extent > 1 && dense_bytes(nest, tiling.along, last) >=
                                                     dense_bytes(nest, last, tiling.along);
  choose_vectors(tiling, nest, list);
  if (tiling.is_by_rows) tiling.threads_per_row = threads_for_row(tiling.pieces());
  tiling.threads_per_block =
      tiling.threads_per_row > kWarpSize
          ? tiling.threads_per_row
          : static_cast<int>(std::min<std::int64_t>(
                kUsualBlock, round_up(tiling.groups() * tiling.threads_per_row, kWarpSize)));
  tiling.is_unrolled = tiling.steps() <= 1 || fits_registers(tiling, nest.kernel);
  return tiling;
}

std::int64_t useful_threads(const LoopNest& nest) {
  return iterations(walk_of(nest).rows) * useful_threads_per_row(nest);
}

Tiling choose_block_tiling(const LoopNest& nest, const lowering::CommandList& list, int threads,
                           bool reads_rows) {
  // With a vector each, so many threads read a whole line of the cache.
  constexpr std::int64_t kThreadsPerLine = 8;
  // Only a product that is written out can keep its weights in registers.
  constexpr std::int64_t kMostUnrolledTerms = 256;
  Tiling tiling = walk_of(nest);
  const std::int64_t rows = iterations(tiling.rows);
  const std::int64_t spare =
      std::max<std::int64_t>(threads / rows, reads_rows ? kThreadsPerLine : 1);
  tiling.is_by_rows = tiling.along.extent > 1;
  tiling.threads_per_block = threads;
  tiling.threads_per_row = static_cast<int>(std::min<std::int64_t>(
      useful_threads_per_row(nest), std::bit_floor(static_cast<std::uint64_t>(spare))));
  choose_vectors(tiling, nest, list,
                 tiling.is_by_rows ? ceil_div(tiling.along.extent, tiling.threads_per_row)
                                   : ceil_div(rows, threads));
  tiling.is_unrolled = nest.kernel.has_dot()
                           ? tiling.steps() * tiling.lanes <= kMostUnrolledTerms
                           : tiling.steps() <= 1 || fits_registers(tiling, nest.kernel);
  return tiling;
}

}  // namespace gradatim::cuda
