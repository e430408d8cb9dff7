// Which bytes of an arena are taken during which commands.
#pragma once

#include <cstdint>
#include <vector>

#include "base/small_vector.h"

namespace gradatim::lowering {

// A deep model's saved values are all alive at once, so to compare each buffer with every other
// would take time in the square of the depth. This merges neighbouring buffers into ranges instead,
// in a segment tree over the commands.
class Occupancy {
 public:
  explicit Occupancy(int commands);

  // Takes the lowest `bytes` bytes in a row that are free from command `first` to `last`, and
  // returns their offset.
  std::int64_t take_lowest_gap(std::int64_t bytes, int first, int last);

 private:
  struct Range {
    std::int64_t begin, end;
  };

  // Ascending, and no two touch.
  class RangeSet {
   public:
    bool empty() const { return ranges_.empty(); }
    // False if it held all of the range already.
    bool add(Range range);
    // The first offset from `offset` on at which so many bytes are in no range.
    std::int64_t next_gap(std::int64_t offset, std::int64_t bytes) const;

   private:
    SmallVector<Range, 1> ranges_;
  };

  // The fewest nodes that make up these commands.
  SmallVector<int, 64> nodes_for(int first, int last) const;

  // Command c is node `leaves_ + c`, and node n has the commands of nodes 2n and 2n + 1.
  int leaves_;
  // A buffer is `throughout_` each node that makes up its life, and `starting_` in all the nodes
  // that have its first command. Two lives overlap just if one holds the start of the other.
  std::vector<RangeSet> throughout_;
  std::vector<RangeSet> starting_;
};

}  // namespace gradatim::lowering
