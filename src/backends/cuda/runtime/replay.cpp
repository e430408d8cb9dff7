#include "backends/cuda/runtime/replay.h"

#include <optional>

#include "backends/cuda/runtime/graph.h"

namespace gradatim::cuda {
namespace {

class ReplayLaunch final : public Launch {
 public:
  ReplayLaunch(Launches launches, std::vector<int> buffers)
      : launches_(std::move(launches)),
        buffers_(std::move(buffers)),
        nodes_(count_nodes(launches_)) {}

  void enqueue(const Frame& frame) const override {
    if (frame.replays_on == nullptr || nodes_ > kMostNodes) return enqueue_each(frame);
    std::vector<CUdeviceptr> addresses{frame.status};
    for (const int buffer : buffers_) addresses.push_back(frame.buffers[buffer]);
    // Graphs do not nest.
    Frame plain = frame;
    plain.replays_on = nullptr;
    if (addresses != addresses_) {
      addresses_ = std::move(addresses);
      graph_.reset();
      return enqueue_each(plain);
    }
    if (!graph_) {
      graph_.emplace(*frame.replays_on, [&](CUstream capturing) {
        plain.stream = capturing;
        enqueue_each(plain);
      });
    }
    graph_->launch(Context::Queue(*frame.replays_on));
  }

  std::int64_t nodes() const override { return nodes_; }

 private:
  void enqueue_each(const Frame& frame) const {
    for (const std::unique_ptr<Launch>& launch : launches_) launch->enqueue(frame);
  }

  Launches launches_;
  std::vector<int> buffers_;
  std::int64_t nodes_;
  // Of the last time. Guarded by the context's queue.
  mutable std::vector<CUdeviceptr> addresses_;
  mutable std::optional<Graph> graph_;
};

}  // namespace

std::unique_ptr<Launch> make_replay_launch(Launches launches, std::vector<int> buffers) {
  return std::make_unique<ReplayLaunch>(std::move(launches), std::move(buffers));
}

}  // namespace gradatim::cuda
