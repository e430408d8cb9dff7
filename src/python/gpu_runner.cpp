#include "python/gpu_runner.h"

#include <numeric>

#include "base/error.h"
#include "passes/memory/host_stores.h"
#include "passes/simplify/inline.h"

namespace gradatim::python {
namespace {

using namespace detail;

// What PyTorch's allocator gives, and a program would like.
constexpr std::uintptr_t kFullAlignment = 256;
// The widest access of a kernel. Telling more alignments apart would only compile more programs.
constexpr std::uintptr_t kVectorAlignment = 16;

// A view may start at any element, as the weights of cuDNN's recurrent layers do.
std::int64_t alignment_of(const Storage& data) {
  const auto address = reinterpret_cast<std::uintptr_t>(data.address());
  return static_cast<std::int64_t>(
      address % kFullAlignment == 0 ? kFullAlignment : std::gcd(address, kVectorAlignment));
}

// The counters that the host keeps need one thread.
const ProgramOptions& host_options() {
  static const ProgramOptions options;
  return options;
}

}  // namespace

std::shared_ptr<const GpuRunner::Split> GpuRunner::split(const Graph& graph,
                                                         const std::vector<bool>& is_on_host) {
  Hasher hasher;
  hasher.add(graph.step.key);
  bool stores_on_host = false;
  for (std::size_t i = 0; i < is_on_host.size(); ++i) {
    hasher.add<bool>(is_on_host[i]);
    stores_on_host |= is_on_host[i] && graph.is_stored[i];
  }
  if (!stores_on_host) return nullptr;
  const Hash key = hasher.finish();
  std::shared_ptr<const Split> found = splits_.find(key);
  if (!found) {
    // A count of steps on the host comes out of the call that updates a parameter on the GPU.
    auto [device, downloaded, host] =
        passes::split_host_stores(passes::inline_calls(*graph.step.graph), is_on_host);
    found = std::make_shared<Split>(
        Split{Graph(std::move(device)), std::move(downloaded), Graph(std::move(host))});
    splits_.add(key, found);
  }
  return found;
}

ProgramOptions GpuRunner::options_for(const Graph& graph, const std::vector<bool>& is_on_host,
                                      const Gpu& gpu, ProgramOptions options) const {
  options.device = Device::cuda(gpu.index);
  options.tf32 = gpu.tf32;
  for (std::size_t i = 0; i < is_on_host.size(); ++i)
    options.resident.push_back(!is_on_host[i] && (i >= gpu.arguments || graph.is_stored[i]));
  options.alignments.assign(is_on_host.size(), kFullAlignment);
  return options;
}

ExecutablePtr GpuRunner::compile(const Graph& graph, const Split* split,
                                 const ProgramOptions& options) {
  const nb::gil_scoped_release unlocked;
  if (split == nullptr) return runner_.prepare(graph.step, options);
  host_runner_.prepare(split->host.step, host_options());
  return runner_.prepare(split->device.step, options);
}

std::shared_ptr<const GpuRunner::Workspace> GpuRunner::workspace_for(const Executable& program,
                                                                     void* stream,
                                                                     const Allocate& allocate) {
  // The allocator hands a freed block out again in the order of the stream that it was for.
  if (kept_workspace_ && kept_workspace_->stream == stream &&
      can_reuse(*kept_workspace_->memory, program)) {
    return kept_workspace_;
  }
  // First, so that the budget holds throughout.
  kept_workspace_.reset();
  Array owner = allocate(program.workspace_bytes());
  StoragePtr memory = memory_of({owner}, "workspace").front().borrowed();
  if (alignment_of(*memory) != kFullAlignment)
    fail("PyTorch's allocator must align its blocks to {} bytes", kFullAlignment);
  auto workspace =
      std::make_shared<Workspace>(Workspace{std::move(owner), std::move(memory), stream});
  if (is_step_) kept_workspace_ = workspace;
  return workspace;
}

void GpuRunner::prepare(const Graph& graph, const std::vector<bool>& is_on_host, const Gpu& gpu,
                        const ProgramOptions& options) {
  std::vector<bool> all = is_on_host;
  const ir::Graph& ops = *graph.step.graph;
  all.resize(ops.inputs().size(), true);
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = all[i] || ops.type(ops.inputs()[i]).numel() == 0;
  ProgramOptions own = options_for(graph, all, gpu, options);
  const std::shared_ptr<const Split> parts = split(graph, all);
  if (!is_step_) {
    for (const ir::Value y : ops.outputs()) own.resident_outputs.push_back(ops.type(y).numel() > 0);
    if (parts) own.resident_outputs.resize(ops.outputs().size() + parts->downloaded.size());
  }
  time_next_call();
  compile(graph, parts.get(), own);
}

void GpuRunner::run(const Graph& graph, std::vector<StoragePtr> inputs,
                    std::vector<StoragePtr> outputs, const Gpu& gpu, const ProgramOptions& options,
                    void* stream, const Allocate& allocate) {
  // A tensor with no elements counts as the host's.
  std::vector<bool> is_on_host;
  for (const StoragePtr& input : inputs) is_on_host.push_back(input->memory() == nullptr);
  ProgramOptions own = options_for(graph, is_on_host, gpu, options);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (own.resident[i]) own.alignments[i] = alignment_of(*inputs[i]);
  }
  const std::shared_ptr<const Split> parts = split(graph, is_on_host);
  std::vector<StoragePtr> host_inputs;
  if (parts) {
    // The host's graph runs last, and must still see the old values.
    for (const std::size_t i : parts->downloaded)
      outputs.push_back(std::exchange(inputs[i], copy_of(*inputs[i])));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_on_host[i]) host_inputs.push_back(inputs[i]);
    }
  }
  if (!is_step_) {
    for (const StoragePtr& y : outputs)
      own.resident_outputs.push_back(y->memory() != nullptr && alignment_of(*y) == kFullAlignment);
  }

  const auto workspace = workspace_for(*compile(graph, parts.get(), own), stream, allocate);
  Profiler profiler(std::exchange(times_next_call_, false));
  const nb::gil_scoped_release unlocked;
  runner_.run_in_place((parts ? parts->device : graph).step, std::move(inputs), std::move(outputs),
                       own, std::move(profiler), Runner::Lent{workspace->memory.get(), stream});
  if (parts) {
    host_runner_.run_in_place(parts->host.step, std::move(host_inputs), {}, host_options(),
                              Profiler(false));
  }
}

}  // namespace gradatim::python
