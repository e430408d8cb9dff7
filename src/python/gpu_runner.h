// Running graphs on PyTorch's CUDA tensors, with its stream and its allocator.
#pragma once

#include "compile/run/runner.h"
#include "python/bindings.h"

namespace gradatim::python {

// What a program for a GPU depends on, beside where its tensors lie.
struct Gpu {
  int index;
  backends::Tf32 tf32;
  // How many of the first inputs lie somewhere else in each call.
  std::size_t arguments;
};

// A CUDA graph holds addresses. So a whole step copies its arguments and results through a
// workspace that it keeps, and uses the rest where it lies. A part of a model uses all in place,
// has a workspace only during the call, and gets a CUDA graph if the allocator repeats itself.
//
// Call it with the GIL, which guards its members.
class GpuRunner {
 public:
  // Gives so many bytes of the GPU, for use on the call's stream.
  using Allocate = std::function<Array(std::size_t)>;

  GpuRunner(detail::Runner& runner, bool is_step) : runner_(runner), is_step_(is_step) {}

  // For inputs that are as aligned as new tensors are, and outputs on the GPU. Inputs past the
  // end of the list are on the host.
  void prepare(const Graph& graph, const std::vector<bool>& is_on_host, const Gpu& gpu,
               const detail::ProgramOptions& options);
  void run(const Graph& graph, std::vector<StoragePtr> inputs, std::vector<StoragePtr> outputs,
           const Gpu& gpu, const detail::ProgramOptions& options, void* stream,
           const Allocate& allocate);

  // Timing a call waits for the GPU, so a step times only the first after `prepare`, and those that
  // are asked for.
  void time_next_call() { times_next_call_ = is_step_; }

 private:
  // See passes::HostStores.
  struct Split {
    Graph device;
    std::vector<std::size_t> downloaded;
    Graph host;
  };
  struct Workspace {
    Array owner;
    StoragePtr memory;
    void* stream;
  };

  // Null if the graph stores to nothing on the host.
  std::shared_ptr<const Split> split(const Graph& graph, const std::vector<bool>& is_on_host);
  detail::ProgramOptions options_for(const Graph& graph, const std::vector<bool>& is_on_host,
                                     const Gpu& gpu, detail::ProgramOptions options) const;
  detail::ExecutablePtr compile(const Graph& graph, const Split* split,
                                const detail::ProgramOptions& options);
  std::shared_ptr<const Workspace> workspace_for(const detail::Executable& program, void* stream,
                                                 const Allocate& allocate);

  detail::Runner& runner_;
  bool is_step_;
  bool times_next_call_ = false;
  detail::Runner host_runner_;
  Lru<std::shared_ptr<const Split>> splits_{detail::kMaxPrograms};
  std::shared_ptr<const Workspace> kept_workspace_;
};

}  // namespace gradatim::python
