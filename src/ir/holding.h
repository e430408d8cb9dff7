#pragma once

namespace gradatim::ir {

// How several ranks hold an input of a graph.
struct Holding {
  bool is_state = false;
  // Whether each has only its ceil(numel / ranks) elements, in order, with padding at the end.
  bool is_spread = false;
};

}  // namespace gradatim::ir
