#include "passes/memory/min_cut.h"

#include <algorithm>

namespace gradatim::passes {
namespace {

constexpr int kUnreached = -1;

}  // namespace

void FlowNetwork::add_edge(int from, int to, std::int64_t capacity) {
  edges_at_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  edges_at_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

// Along edges that still have room.
std::vector<int> FlowNetwork::distances_to(int sink) const {
  std::vector<int> distances(edges_at_.size(), kUnreached);
  distances[sink] = 0;
  std::vector<int> queue = {sink};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const int edge : edges_at_[queue[next]]) {
      const int from = edges_[edge].to;
      if (edges_[edge ^ 1].room == 0 || distances[from] != kUnreached) continue;
      distances[from] = distances[queue[next]] + 1;
      queue.push_back(from);
    }
  }
  return distances;
}

void FlowNetwork::saturate_shortest_paths(int source, int sink, const std::vector<int>& distances) {
  // An edge that is full or leads nowhere stays so, and is passed over for good.
  std::vector<std::size_t> tried(edges_at_.size());
  std::vector<int> path;
  const auto tip = [&] { return path.empty() ? source : edges_[path.back()].to; };
  while (tried[source] < edges_at_[source].size()) {
    const int node = tip();
    if (node == sink) {
      std::int64_t flow = kUnbounded;
      for (const int edge : path) flow = std::min(flow, edges_[edge].room);
      for (const int edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      path.clear();
    } else if (tried[node] == edges_at_[node].size()) {
      path.pop_back();
      ++tried[tip()];
    } else if (const int edge = edges_at_[node][tried[node]];
               edges_[edge].room > 0 && distances[edges_[edge].to] == distances[node] - 1) {
      path.push_back(edge);
    } else {
      ++tried[node];
    }
  }
}

std::vector<bool> FlowNetwork::sink_side(int source, int sink) && {
  // Each round lengthens the shortest path, so there are fewer rounds than nodes.
  std::vector<int> distances = distances_to(sink);
  for (; distances[source] != kUnreached; distances = distances_to(sink)) {
    saturate_shortest_paths(source, sink, distances);
  }
  std::vector<bool> side(distances.size());
  for (std::size_t node = 0; node < side.size(); ++node) side[node] = distances[node] != kUnreached;
  return side;
}

}  // namespace gradatim::passes
