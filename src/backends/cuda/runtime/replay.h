// In a program that is too long to be one CUDA graph, the parts that repeat are graphs.
#pragma once

#include "backends/cuda/runtime/launch.h"

namespace gradatim::cuda {

// With more nodes, a program's graphs would take more memory than their allowance.
inline constexpr std::int64_t kMostNodes = 20'000;
// Fewer launches than this go straight to the stream.
inline constexpr std::int64_t kLeastReplayedNodes = 64;

// Where Frame::replays_on allows it, the launches become a graph the second time in a row that they
// are queued with the same addresses. They use no other buffers than those listed.
std::unique_ptr<Launch> make_replay_launch(Launches launches, std::vector<int> buffers);

}  // namespace gradatim::cuda
