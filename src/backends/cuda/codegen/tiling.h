// How the threads of a GPU share a loop nest. There are three ways:
//
//   pointwise   each thread has one vector, in which the narrowest tensor takes up to 16 bytes
//   by rows     a few lanes, a warp or a block have one row, in vectors along it
//   by columns  each thread has one vector of neighbouring rows, and walks along them
#pragma once

#include "lowering/commands.h"

namespace gradatim::cuda {

using lowering::Loop;
using lowering::Loops;

inline constexpr int kWarpSize = 32;
// Of the widest access.
inline constexpr std::int64_t kVectorBytes = 16;

struct Tiling {
  // The loop along a row runs once in a pointwise nest.
  Loops rows;
  Loop along;
  // The rows that the same threads take in turn, for a store that sums them. Otherwise just one.
  Loop summed;
  // Vectors lie along the row, or else along the last of `rows`. Their width divides that loop.
  bool is_by_rows = false;
  int lanes = 1;
  // For each tensor: whether a vector of it is aligned, and needs no access for each lane.
  std::vector<bool> is_vector;
  int threads_per_row = 1;
  int threads_per_block = 1;
  // Whether the steps of a thread are written out, so that later passes find values in registers.
  bool is_unrolled = false;

  // Sets of threads that share a row, or single threads.
  std::int64_t groups() const { return iterations(rows) / (is_by_rows ? 1 : lanes); }
  // Pieces of a row, and how many of them one thread takes at the most.
  std::int64_t pieces() const { return along.extent / (is_by_rows ? lanes : 1); }
  std::int64_t steps() const { return ceil_div(pieces(), threads_per_row); }
  std::int64_t blocks() const { return ceil_div(groups() * threads_per_row, threads_per_block); }

  void hash_into(Hasher& hasher) const;
};

// The nest has at least one row.
Tiling choose_tiling(const lowering::LoopNest& nest, const lowering::CommandList& list);

// For a nest within one block of `threads` threads, where what counts is how soon it is done. No
// row has more than a warp. With `reads_rows`, neighbouring threads read neighbours along a row.
Tiling choose_block_tiling(const lowering::LoopNest& nest, const lowering::CommandList& list,
                           int threads, bool reads_rows);
// More threads than this would not make the nest any quicker.
std::int64_t useful_threads(const lowering::LoopNest& nest);

void hash_into(Hasher& hasher, const Loops& loops);

}  // namespace gradatim::cuda
