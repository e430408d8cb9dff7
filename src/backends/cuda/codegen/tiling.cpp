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
// More threads share a row only when each would otherwise have more vectors or elements than this.
constexpr std::int64_t kUsualSteps = 6;
constexpr std::int64_t kUsualElements = 24;
// The registers that the values of a row may take, in all the threads of a block and in one.
constexpr std::int64_t kBlockRegisters = 36 << 10;
constexpr std::int64_t kThreadRegisters = 144;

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

// The axis along which a store sums rows.
std::optional<int> summed_axis(const LoopNest& nest) {
  const std::vector<Kernel::Store>& stores = nest.kernel.stores();
  const auto store = std::ranges::find(stores, true, &Kernel::Store::sums_rows);
  if (store == stores.end()) return std::nullopt;
  return std::ranges::mismatch(nest.shape, nest.tensors[store->tensor].type.shape).in1 -
         nest.shape.begin();
}

Tiling walk_of(const LoopNest& nest) {
  Tiling tiling{.rows = loops_over(nest.shape, nest.tensors),
                .along = Loop::once(nest.tensors.size()),
                .summed = Loop::once(nest.tensors.size())};
  if (const std::optional<int> axis = summed_axis(nest))
    std::swap(tiling.summed, tiling.rows[*axis]);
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
  std::int64_t narrowest = kVectorBytes;
  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    if (is_dense(i)) narrowest = std::min(narrowest, nest.tensors[i].element_bytes());
  }
  tiling.lanes = static_cast<int>(
      std::gcd(std::min(kVectorBytes / narrowest, kMostLanes), std::gcd(loop.extent, per_thread)));

  for (std::size_t i = 0; i < nest.tensors.size(); ++i) {
    std::int64_t alignment = is_dense(i) ? list.alignment_of(nest.tensors[i]) : 1;
    for (const Loop& other : tiling.rows) {
      if (&other != &loop) alignment = std::gcd(alignment, other.strides[i]);
    }
    if (!tiling.is_by_rows) alignment = std::gcd(alignment, tiling.along.strides[i]);
    alignment = std::gcd(alignment, tiling.summed.strides[i]);
    const std::int64_t access = std::min(tiling.lanes * loop.strides[i], kVectorBytes);
    tiling.is_vector.push_back(is_dense(i) && alignment % access == 0);
  }
}

int threads_for_row(const Tiling& tiling) {
  const std::int64_t pieces = tiling.pieces();
  const std::int64_t steps = std::min(kUsualSteps, kUsualElements / tiling.lanes);
  const std::int64_t wanted =
      pieces <= kWarpSize
          ? pieces
          : std::clamp<std::int64_t>(ceil_div(pieces, steps), kWarpSize, kLargestBlock);
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
}

bool fits_registers(const Tiling& tiling, const Kernel& kernel) {
  // One more for the values that are computed from the loads.
  std::int64_t words = 1 + std::ranges::count(kernel.stores(), true, &Kernel::Store::sums_rows);
  for (const Kernel::Node& node : kernel.nodes()) {
    if (node.role == Kernel::Role::load && !node.per_row && tiling.along.strides[node.tensor] != 0)
      words += size_of(node.dtype) == 8 ? 2 : 1;
  }
  const std::int64_t room = std::min(kThreadRegisters, kBlockRegisters / tiling.threads_per_block);
  return tiling.steps() <= kUsualSteps && tiling.steps() * tiling.lanes * words <= room;
}

void choose_block(Tiling& tiling, const Kernel& kernel) {
  // Threads that take several rows are few, and need small blocks to reach all of the card.
  const std::int64_t usual = tiling.summed.extent > 1 ? 2 * kWarpSize : kUsualBlock;
  const std::int64_t all = round_up(tiling.groups() * tiling.threads_per_row, kWarpSize);
  tiling.threads_per_block = tiling.threads_per_row > kWarpSize
                                 ? tiling.threads_per_row
                                 : static_cast<int>(std::min(usual, all));
  tiling.is_unrolled = tiling.steps() <= 1 || fits_registers(tiling, kernel);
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
  cuda::hash_into(hasher, {along, summed});
  hasher.add(std::vector<int>{is_by_rows, lanes, threads_per_row, threads_per_block, is_unrolled});
  hasher.add(std::vector<int>(is_vector.begin(), is_vector.end()));
}

Tiling choose_tiling(const LoopNest& nest, const lowering::CommandList& list) {
  Tiling tiling = walk_of(nest);
  const Loop& last = tiling.rows.back();
  tiling.is_by_rows = tiling.along.extent > 1 && dense_bytes(nest, tiling.along, last) >=
                                                     dense_bytes(nest, last, tiling.along);
  choose_vectors(tiling, nest, list);
  if (tiling.is_by_rows) tiling.threads_per_row = threads_for_row(tiling);
  choose_block(tiling, nest.kernel);
  // Sums of rows have to stay in registers.
  while (tiling.summed.extent > 1 && tiling.is_by_rows && !tiling.is_unrolled &&
         tiling.threads_per_row < kLargestBlock) {
    tiling.threads_per_row *= 2;
    choose_block(tiling, nest.kernel);
  }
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
