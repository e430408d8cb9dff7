// The launches of exchanges between ranks. They run even after a failure, so that no rank is left
// waiting.
#include "backends/cuda/load.h"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/peers.h"

namespace gradatim::cuda {
namespace {

using lowering::Collective;

class CollectiveLaunch final : public Launch {
 public:
  explicit CollectiveLaunch(Collective collective) : collective_(std::move(collective)) {}

  void enqueue(const Frame& frame) const override {
    const auto& [kind, sent, received] = collective_;
    if (kind == Collective::Kind::error_all_reduce)
      return frame.peers->all_reduce_failure(frame.status, frame.stream);
    std::byte* destination = to_pointer(frame.at(received->address));
    if (kind == Collective::Kind::wait) return frame.peers->wait(destination, frame.stream);
    frame.peers->start({.sent = to_pointer(frame.at(sent->address)),
                        .received = destination,
                        .elements = sent->type.shape.back(),
                        .element_bytes = static_cast<int>(sent->element_bytes()),
                        .scatters = sent->type.rank() == 2},
                       frame.stream);
  }

 private:
  Collective collective_;
};

}  // namespace

void load(Loader& loader, Command& /*command*/, const Collective& collective) {
  loader.launches.push_back(std::make_unique<CollectiveLaunch>(collective));
}

}  // namespace gradatim::cuda
