#include "backends/cuda/backend.h"

#include <atomic>

#include "backends/cuda/codegen/ptx.h"
#include "backends/cuda/legalize.h"
#include "backends/cuda/load.h"
#include "backends/cuda/passes/spec.h"
#include "backends/cuda/runtime/modules.h"
#include "backends/cuda/runtime/peers.h"
#include "base/stopwatch.h"
#include "base/threads.h"

namespace gradatim::cuda {
namespace {

class CudaBackend final : public backends::Backend {
 public:
  CudaBackend(Device device, int threads, distributed::CommunicatorPtr communicator,
              backends::Tf32 tf32)
      : device_(device), threads_(threads), communicator_(std::move(communicator)), tf32_(tf32) {}

  const passes::DeviceSpec& spec() const override { return spec_; }
  bool has_native_bf16() const override { return true; }

  void legalize(lowering::CommandList& list) const override { cuda::legalize(list); }

  std::int64_t scratch_bytes(lowering::CommandList& list) const override {
    return WorkspaceLayout(list).bytes - list.arena_bytes;
  }

  backends::Loaded load(lowering::CommandList& list) const override {
    Needs needs{tf32_};
    Plan plan = make_plan(list, needs);
    backends::Loaded loaded{.scratch_bytes = plan.layout.bytes - list.arena_bytes,
                            .kernels = static_cast<int>(needs.kernels.size()),
                            .launches = count_nodes(plan.launches)};
    if (device_.is_for_planning()) return loaded;

    Context& context = Context::of(device_);
    if (communicator_) require_nccl();
    plan.communicator = communicator_;
    plan.functions.resize(loaded.kernels);
    std::atomic<int> compiled = 0;
    const Stage stage("kernels");
    // The libraries' plans take the longest, so they start first.
    const auto preparations = static_cast<int>(needs.preparations.size());
    for_each_in_parallel(preparations + loaded.kernels, threads_, [&](int i) {
      if (i < preparations) return needs.preparations[i](context);
      const GpuKernel& kernel = needs.kernels[i - preparations];
      const auto [function, was_compiled] =
          load_function(context, kernel.source.key, kernel.name(),
                        [&] { return compile_to_ptx(kernel).annotated(); });
      plan.functions[i - preparations] = function;
      if (was_compiled) ++compiled;
    });
    loaded.kernels_compiled = compiled;
    loaded.program = make_program(std::move(plan), context);
    return loaded;
  }

  std::string ptx(lowering::CommandList& list) const override {
    Needs needs;
    make_plan(list, needs);
    std::vector<std::string> modules(needs.kernels.size());
    for_each_in_parallel(static_cast<int>(modules.size()), threads_,
                         [&](int i) { modules[i] = compile_to_ptx(needs.kernels[i]).code; });
    std::string text;
    for (const std::string& module : modules) text += module;
    return text;
  }

 private:
  passes::DeviceSpec spec_ = device_spec();
  Device device_;
  int threads_;
  distributed::CommunicatorPtr communicator_;
  backends::Tf32 tf32_;
};

}  // namespace

std::unique_ptr<backends::Backend> make_backend(Device device, int threads,
                                                distributed::CommunicatorPtr communicator,
                                                backends::Tf32 tf32) {
  return std::make_unique<CudaBackend>(device, threads, std::move(communicator), tf32);
}

}  // namespace gradatim::cuda
