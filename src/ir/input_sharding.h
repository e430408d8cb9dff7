#pragma once

namespace gradatim::ir {

// How an input of a graph is distributed over the ranks.
struct InputSharding {
  bool is_state = false;
  // Whether each rank has only its ceil(numel / ranks) elements, in order, with padding at the end.
  // State is then flat-sharded and an argument batch-sharded. Otherwise the input is replicated.
  bool is_sharded = false;
};

}  // namespace gradatim::ir
