#include "backends/cuda/codegen/flat_kernel.h"

namespace gradatim::cuda {

GpuKernel flat_kernel(std::string kind, Hasher key,
                      std::vector<codegen::Emitter::Parameter> parameters, std::int64_t count,
                      bool is_predicated,
                      std::function<void(GpuEmitter&, llvm::Value* item)> body) {
  constexpr int kBlock = 256;
  key.add(std::string_view(kind));
  key.add(count);
  key.add(is_predicated);
  const auto threads = static_cast<int>(std::min<std::int64_t>(kBlock, round_up(count, kWarpSize)));
  const auto work = [=, body = std::move(body)](GpuEmitter& out) {
    if (is_predicated) out.return_if_failed();
    body(out, out.thread_below(count));
  };
  const auto emit = [=, parameters = std::move(parameters)](llvm::Module& module,
                                                            const std::string& name) {
    GpuEmitter out(module, name, parameters, threads);
    work(out);
    out.CreateRetVoid();
  };
  return {std::move(kind), {key.finish(), emit}, ceil_div(count, threads), threads, count, work};
}

}  // namespace gradatim::cuda
