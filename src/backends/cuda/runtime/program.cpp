#include "backends/cuda/runtime/program.h"

#include <cstring>
#include <iostream>

#include "backends/cuda/runtime/graph.h"
#include "backends/cuda/runtime/memory.h"
#include "base/error.h"
#include "base/preview.h"

namespace gradatim::cuda {
namespace {

using backends::Time;
using lowering::Buffer;

// A scan adds nodes for each of its steps. Past this many, a graph would take more memory than its
// allowance, and the launches go straight to the stream.
constexpr std::int64_t kMostNodes = 20'000;

class GpuProgram final : public backends::Program {
 public:
  GpuProgram(Plan plan, Context& context)
      : plan_(std::move(plan)),
        context_(context),
        memory_(memory_of(context.device())),
        nodes_(count_nodes(plan_.launches)),
        stopwatch_(context) {}

  void run(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
           const Storage& workspace, std::span<Time> times) const override {
    const Context::Queue queue(context_);
    Binding binding = bind(inputs, workspace, /*is_timed=*/!times.empty());
    const auto each_copy = [&](Buffer::Space space, const auto& visit) {
      for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
        const Buffer& buffer = plan_.buffers[i];
        if (buffer.space != space || buffer.is_resident) continue;
        visit(buffer.at,
              Storage({to_pointer(binding.buffers[i]), static_cast<std::size_t>(buffer.bytes)},
                      &memory_));
      }
    };

    workspace.write(plan_.layout.status, plan_.layout.header);
    each_copy(Buffer::Space::input,
              [&](auto i, const Storage& copy) { copy.copy_from(*inputs[i]); });
    launch(queue, binding);
    each_copy(Buffer::Space::output,
              [&](auto i, const Storage& copy) { outputs[i]->copy_from(copy); });
    if (!times.empty()) read_times(queue, times);
    report(workspace);
  }

 private:
  // All that a graph holds beside the plan.
  struct Binding {
    std::vector<CUdeviceptr> buffers;
    CUdeviceptr status = 0;
    bool is_timed = false;

    bool operator==(const Binding&) const = default;
  };

  Binding bind(std::span<const StoragePtr> inputs, const Storage& workspace, bool is_timed) const {
    const auto address_of = [&](const Storage& storage) {
      if (storage.memory() != &memory_ || !storage.owned())
        fail("internal error: state or a workspace is not on {}", to_string(context_.device()));
      return to_number(storage.address());
    };
    const CUdeviceptr start = address_of(workspace);
    Binding binding{.status = start + plan_.layout.status, .is_timed = is_timed};
    binding.buffers.reserve(plan_.buffers.size());
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
      const std::optional<std::int64_t>& offset = plan_.layout.offsets[i];
      binding.buffers.push_back(offset ? start + *offset
                                       : address_of(*inputs[plan_.buffers[i].at]));
    }
    return binding;
  }

  // A program that runs once, or whose state keeps moving, would gain nothing from a capture. And
  // the libraries get to load their kernels outside one.
  void launch(const Context::Queue& queue, const Binding& binding) const {
    if (binding.is_timed) stopwatch_.make_marks(plan_.first_launches.size());
    if (binding != latest_ || nodes_ > kMostNodes) {
      graph_.reset();
      latest_ = binding;
      return enqueue(queue, /*is_capturing=*/false);
    }
    if (!graph_) graph_.emplace(context_, [&] { enqueue(queue, /*is_capturing=*/true); });
    graph_->launch(queue);
  }

  void enqueue(const Context::Queue& queue, bool is_capturing) const {
    const Frame frame{queue.stream(), latest_.buffers, plan_.functions, latest_.status};
    std::size_t next = 0;
    for (std::size_t command = 0; command < plan_.first_launches.size(); ++command) {
      while (next < plan_.first_launches[command]) plan_.launches[next++]->enqueue(frame);
      if (latest_.is_timed) stopwatch_.mark(command, queue, is_capturing);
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

  void report(const Storage& workspace) const {
    const auto& [failures, prints] = plan_.outcomes;
    if (failures.empty() && prints.empty()) return;
    std::vector<std::byte> bytes(plan_.layout.report_bytes);
    workspace.read(plan_.layout.status, bytes);
    Status status{};
    std::memcpy(&status, bytes.data(), sizeof(status));
    const std::byte* elements = bytes.data() + sizeof(status);
    for (const auto& [label, type, earlier_failures] : prints) {
      if (status.failure != 0 && status.failure <= earlier_failures) break;
      std::cerr << label + preview(type.dtype, type.shape, elements) + '\n';
      elements += kPrintBytes;
    }
    if (status.failure != 0) throw failures[status.failure - 1](status.index);
  }

  Plan plan_;
  Context& context_;
  DeviceMemory& memory_;
  std::int64_t nodes_;
  // Guarded by the context's queue.
  mutable Stopwatch stopwatch_;
  mutable Binding latest_;
  mutable std::optional<Graph> graph_;
};

}  // namespace

std::unique_ptr<backends::Program> make_program(Plan plan, Context& context) {
  return std::make_unique<GpuProgram>(std::move(plan), context);
}

}  // namespace gradatim::cuda
