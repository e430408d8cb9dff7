// CUDA graphs, and the events that time their parts.
#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/runtime/context.h"

namespace gradatim::cuda {

class Graph {
 public:
  // Captures what `enqueue` puts on the stream that it is given, and runs none of it.
  Graph(Context& context, const std::function<void(CUstream)>& enqueue);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void launch(const Context::Queue& queue) const;

 private:
  Context& context_;
  CUgraphExec executable_ = nullptr;
};

class Stopwatch {
 public:
  explicit Stopwatch(Context& context) : context_(context) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  void make_marks(std::size_t count);
  void mark(std::size_t which, CUstream stream, bool is_capturing) const;
  // The queue must have passed both marks.
  double seconds_between(std::size_t first, std::size_t second) const;

 private:
  Context& context_;
  std::vector<CUevent> events_;
};

}  // namespace gradatim::cuda
