#include "backends/cuda/runtime/program.h"

#include <cstring>
#include <iostream>

#include "backends/cuda/runtime/graph.h"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/peers.h"
#include "backends/cuda/runtime/replay.h"
#include "base/error.h"
#include "base/lru.h"
#include "base/preview.h"

namespace gradatim::cuda {
namespace {

using backends::Time;
using lowering::Buffer;

// A caching allocator, such as PyTorch's, takes turns among a few sets of addresses.
constexpr std::int64_t kMostGraphs = 8;
constexpr std::size_t kMostStagedBytes = 4096;

class GpuProgram final : public backends::Program {
 public:
  GpuProgram(Plan plan, Context& context)
      : plan_(std::move(plan)),
        context_(context),
        memory_(memory_of(context.device())),
        stopwatch_(context),
        nodes_(std::max(count_nodes(plan_.launches), std::int64_t{1})),
        graphs_(std::min(kMostGraphs, kMostNodes / nodes_)) {}

  void run(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
           const Storage& workspace, std::span<Time> times) const override {
    const Context::Queue queue(context_);
    const Binding binding = bind(inputs, outputs, workspace, /*is_timed=*/!times.empty());
    const auto copy_outputs = [&](bool to_host) {
      for_each_copy(Buffer::Space::output, [&](std::int64_t i, std::int64_t offset) {
        if ((outputs[i]->memory() == nullptr) == to_host)
          outputs[i]->copy_from(part_of(workspace, offset, outputs[i]->size()));
      });
    };

    copy_inputs(inputs, workspace);
    if (binding.peers != nullptr) {
      binding.peers->run(queue, [&] { launch(queue, binding); });
    } else {
      launch(queue, binding);
    }
    copy_outputs(/*to_host=*/false);
    if (!times.empty()) read_times(queue, times);
    report(workspace, binding.peers);
    // Only if the run has succeeded, since they may replace inputs.
    copy_outputs(/*to_host=*/true);
  }

 private:
  // All that a graph holds beside the plan.
  struct Binding {
    std::vector<CUdeviceptr> buffers;
    CUdeviceptr status = 0;
    bool is_timed = false;
    Peers* peers = nullptr;

    Hash key() const {
      Hasher hasher;
      hasher.add(buffers);
      hasher.add(status);
      hasher.add(is_timed);
      return hasher.finish();
    }
  };

  // For a binding that has run. One that has run only once has no graph yet.
  struct Replay {
    // Peers::runs at its first run, which tells it from others on all ranks.
    std::int64_t first_run = 0;
    std::optional<Graph> graph;
  };

  Binding bind(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
               const Storage& workspace, bool is_timed) const {
    const auto address_of = [&](const Storage& storage) {
      if (storage.memory() != &memory_)
        fail("internal error: state or a workspace is not on {}", to_string(context_.device()));
      return to_number(storage.address());
    };
    const CUdeviceptr start = address_of(workspace);
    Binding binding{.status = start + plan_.layout.status, .is_timed = is_timed};
    if (plan_.communicator) binding.peers = &Peers::of(*plan_.communicator, context_);
    binding.buffers.reserve(plan_.buffers.size());
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
      const Buffer& buffer = plan_.buffers[i];
      const std::optional<std::int64_t>& offset = plan_.layout.offsets[i];
      const auto tensors = buffer.space == Buffer::Space::input ? inputs : outputs;
      binding.buffers.push_back(offset ? start + *offset : address_of(*tensors[buffer.at]));
    }
    return binding;
  }

  // Visits the number of each input or output that passes through the workspace, and its offset.
  void for_each_copy(Buffer::Space space, const auto& visit) const {
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
      const std::optional<std::int64_t>& offset = plan_.layout.offsets[i];
      if (plan_.buffers[i].space == space && offset) visit(plan_.buffers[i].at, *offset);
    }
  }

  Storage part_of(const Storage& workspace, std::int64_t offset, std::size_t bytes) const {
    return Storage({workspace.address() + offset, bytes}, &memory_);
  }

  // An optimizer may have a number on the host for each parameter, so neighbours share an upload.
  void copy_inputs(std::span<const StoragePtr> inputs, const Storage& workspace) const {
    std::int64_t start = plan_.layout.status;
    std::vector<std::byte> staged = plan_.layout.header;
    const auto flush = [&] { workspace.write(start, std::exchange(staged, {})); };
    for_each_copy(Buffer::Space::input, [&](std::int64_t i, std::int64_t offset) {
      const Storage& input = *inputs[i];
      if (input.memory() != nullptr || input.size() > kMostStagedBytes) {
        flush();
        return part_of(workspace, offset, input.size()).copy_from(input);
      }
      if (staged.empty()) start = offset;
      staged.resize(offset - start);
      staged.insert(staged.end(), input.data(), input.data() + input.size());
    });
    flush();
  }

  // A program that runs once, or whose tensors keep moving, would gain nothing from a capture. And
  // the libraries get to load their kernels outside one.
  void launch(const Context::Queue& queue, const Binding& binding) const {
    if (binding.is_timed) stopwatch_.make_marks(plan_.first_launches.size());
    const Hash key = binding.key();
    std::shared_ptr<Replay> replay = graphs_.find(key);
    // NCCL needs all ranks to capture together, and then to launch the graphs of that capture. So
    // if one rank's tensors have moved, all start again.
    Peers* peers = binding.peers;
    if (peers != nullptr && !peers->agree_on(replay ? replay->first_run : 0)) replay = nullptr;
    if (!replay) {
      replay = std::make_shared<Replay>();
      if (peers != nullptr) replay->first_run = peers->runs();
      graphs_.add(key, replay);
      return enqueue(binding, queue.stream(), /*is_capturing=*/false);
    }
    if (!replay->graph) {
      replay->graph.emplace(
          context_, [&](CUstream stream) { enqueue(binding, stream, /*is_capturing=*/true); });
    }
    replay->graph->launch(queue);
  }

  void enqueue(const Binding& binding, CUstream stream, bool is_capturing) const {
    const Frame frame{stream,         binding.buffers, plan_.functions,
                      binding.status, binding.peers,   nodes_ > kMostNodes ? &context_ : nullptr};
    std::size_t next = 0;
    for (std::size_t command = 0; command < plan_.first_launches.size(); ++command) {
      while (next < plan_.first_launches[command]) plan_.launches[next++]->enqueue(frame);
      if (binding.is_timed) stopwatch_.mark(command, stream, is_capturing);
    }
  }

  // The GPU's clock is tied to the host's at the end of the run.
  void read_times(const Context::Queue& queue, std::span<Time> times) const {
    queue.wait();
    times.back() = Time::clock::now();
    for (std::size_t i = times.size() - 1; i-- > 0;) {
      const std::chrono::duration<double> taken(stopwatch_.seconds_between(i, i + 1));
      times[i] = times[i + 1] - duration_cast<Time::duration>(taken);
    }
  }

  void report(const Storage& workspace, const Peers* peers) const {
    const auto& [failures, prints] = plan_.outcomes;
    if (failures.empty() && prints.empty()) return;
    std::vector<std::byte> bytes(plan_.layout.report_bytes);
    workspace.read(plan_.layout.status, bytes);
    Status status{};
    std::memcpy(&status, bytes.data(), sizeof(status));
    if (status.failure != 0 && peers != nullptr) status.failure = peers->earliest_failure();
    const std::byte* elements = bytes.data() + sizeof(status);
    for (const auto& [label, type, earlier_failures] : prints) {
      if (status.failure != 0 && status.failure <= earlier_failures) break;
      std::cerr << label + preview(type.dtype, type.shape, elements) + '\n';
      elements += kPrintBytes;
    }
    if (status.failure == 0) return;
    if (peers != nullptr) peers->throw_failure(status.failure, failures[status.failure - 1]);
    throw failures[status.failure - 1](status.index);
  }

  Plan plan_;
  Context& context_;
  DeviceMemory& memory_;
  // Guarded by the context's queue.
  mutable Stopwatch stopwatch_;
  std::int64_t nodes_;
  // By binding.
  mutable Lru<std::shared_ptr<Replay>> graphs_;
};

}  // namespace

std::unique_ptr<backends::Program> make_program(Plan plan, Context& context) {
  return std::make_unique<GpuProgram>(std::move(plan), context);
}

}  // namespace gradatim::cuda
