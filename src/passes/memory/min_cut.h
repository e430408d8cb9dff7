// Minimum cuts, by Dinic's algorithm.
#pragma once

#include <cstdint>
#include <vector>

#include "base/small_vector.h"

namespace gradatim::passes {

class FlowNetwork {
 public:
  // Beyond any sum of finite capacities.
  static constexpr std::int64_t kUnbounded = std::int64_t{1} << 62;

  explicit FlowNetwork(int nodes) : edges_at_(nodes) {}

  void add_edge(int from, int to, std::int64_t capacity);

  // Whether each node is on the sink's side of the minimum cut that lies nearest to the sink. Every
  // path from the source must have a bounded edge.
  std::vector<bool> sink_side(int source, int sink) &&;

 private:
  // Edges 2k and 2k + 1 are each other's reverse.
  struct Edge {
    int to;
    std::int64_t room;
  };

  std::vector<int> distances_to(int sink) const;
  void saturate_shortest_paths(int source, int sink, const std::vector<int>& distances);

  std::vector<Edge> edges_;
  std::vector<SmallVector<int, 4>> edges_at_;
};

}  // namespace gradatim::passes
