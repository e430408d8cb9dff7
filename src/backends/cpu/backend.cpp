#include "backends/cpu/backend.h"

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/legalize.h"
#include "backends/cpu/load.h"
#include "backends/cpu/passes/spec.h"
#include "backends/cpu/runtime/dnnl_microkernel.h"
#include "base/error.h"

namespace gradatim::cpu {
namespace {

class CpuBackend final : public backends::Backend {
 public:
  CpuBackend(int threads, distributed::CommunicatorPtr communicator)
      : spec_(device_spec(threads)), communicator_(std::move(communicator)) {}

  const passes::DeviceSpec& spec() const override { return spec_; }
  bool has_native_bf16() const override { return has_bf16_products(); }
  bool overlaps_commands() const override { return spec_.threads > 1; }

  void legalize(lowering::CommandList& list) const override {
    cpu::legalize(list, {.threads = spec_.threads});
  }

  std::int64_t scratch_bytes(lowering::CommandList& list) const override {
    KernelTable kernels;
    return make_plan(list, host_target(), spec_.threads, kernels).plan.scratch_bytes();
  }

  backends::Loaded load(lowering::CommandList& list) const override {
    KernelTable kernels;
    auto [plan, teamwork] = make_plan(list, host_target(), spec_.threads, kernels);
    LoadedKernels loaded = load_kernels(kernels.sources(), spec_.threads);
    plan.kernels = std::move(loaded.addresses);
    plan.communicator = communicator_;
    const std::int64_t scratch_bytes = plan.scratch_bytes();
    return {.program = std::make_unique<Program>(std::move(plan)),
            .scratch_bytes = scratch_bytes,
            .kernels = loaded.distinct,
            .kernels_compiled = loaded.compiled,
            .barriers = teamwork.barriers,
            .serial_share = teamwork.serial_share(),
            .packed_bytes = teamwork.packed_bytes};
  }

  std::string ptx(lowering::CommandList& /*list*/) const override {
    fail("a step for the CPU has no PTX; compile it for the device cuda");
  }

 private:
  passes::DeviceSpec spec_;
  distributed::CommunicatorPtr communicator_;
};

}  // namespace

std::unique_ptr<backends::Backend> make_backend(int threads,
                                                distributed::CommunicatorPtr communicator) {
  return std::make_unique<CpuBackend>(threads, std::move(communicator));
}

}  // namespace gradatim::cpu
