// One thread's work on the tiles of one key head.
//
// A few tiles go along the keys together, a *span* at a time, so that each span is packed once for
// all of them. A tile's scores for a span stay in the cache from the product that makes them,
// through a generated softmax kernel, to the products that use them. They lie key by key: each lane
// of a vector then has a query to itself, and the softmax never reduces across lanes.
//
// The forward pass rescales its output as larger scores turn up. The gradient computes the scores
// again. Unless it is given the softmax's statistics, its span is all the keys.
#pragma once

#include "backends/cpu/runtime/attention_call.h"

namespace gradatim::cpu {

class AttentionSweep {
 public:
  // Where the gradients of the key head are added up. One that is not wanted has no data.
  struct Sums {
    Matrix d_key, d_value;
  };

  explicit AttentionSweep(AttentionCall call);

  const AttentionCall& call() const { return call_; }
  std::int64_t scratch_bytes() const { return room_.microkernel + microkernel_bytes_; }
  void run(const Frame& frame, Range tiles, const Sums& sums) const;

 private:
  class Run;

  // Offsets in scratch memory.
  struct Room {
    // Within that of a chunk of keys: the keys and values as left operands, and those that the
    // weights multiply as a right one.
    std::int64_t keys, values, weighted, chunk_bytes;
    // Within that of a tile: the queries and the output's gradient, transposed and as they are.
    std::int64_t queries_across, d_output_across, queries, d_output, statistics, tile_bytes;
    std::int64_t chunks, tiles, scores, d_scores, mask, weights, microkernel;
  };

  Room lay_out() const;
  std::int64_t prepare_microkernels() const;

  AttentionCall call_;
  // In keys, and in tiles.
  std::int64_t span_;
  std::int64_t together_;
  Room room_;
  std::int64_t microkernel_bytes_;
};

}  // namespace gradatim::cpu
