// Loading kernels and launching them.
#include <cstring>
#include <limits>

#include "compiler/load.h"
#include "driver/call.h"
#include "driver/cubin.h"
#include "driver/scheduling.h"
#include "kernel/launch.h"

using namespace gradatim::simulated_gpu;

namespace {

constexpr unsigned kMaxGridX = std::numeric_limits<std::int32_t>::max();
constexpr unsigned kMaxGridY = 65535;

void check_dimensions(const Launch& launch) {
  const KernelDescriptor& kernel = *launch.kernel;
  require(launch.grid_x >= 1 && launch.grid_x <= kMaxGridX && launch.grid_y >= 1 &&
              launch.grid_y <= kMaxGridY,
          CUDA_ERROR_INVALID_VALUE, "{} cannot have a grid of {} by {}", kernel.name, launch.grid_x,
          launch.grid_y);
  require(launch.block_size >= kernel.min_threads && launch.block_size <= kernel.max_threads,
          CUDA_ERROR_INVALID_VALUE, "{} takes blocks of {} to {} threads, not {}", kernel.name,
          kernel.min_threads, kernel.max_threads, launch.block_size);
}

std::vector<std::uint64_t> copy_arguments(const KernelDescriptor& kernel, void** pointers) {
  std::vector<std::uint64_t> arguments(kernel.parameter_count);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    require(pointers != nullptr && pointers[i] != nullptr, CUDA_ERROR_INVALID_VALUE,
            "{} is not given parameter {}", kernel.name, i);
    std::memcpy(&arguments[i], pointers[i], sizeof(std::uint64_t));
  }
  return arguments;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call_in_context(__func__, [&](Context& context) {
    CUmodule& result = pointee(module);
    require_no_capture();
    const auto kernel = load_kernel(object_in_cubin(&pointee(static_cast<const char*>(image))));
    CUfunction function =
        state().functions.add(std::make_shared<Function>(Function{&context, kernel}));
    result = state().modules.add(std::make_shared<CUfunction>(function));
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call_in_context(__func__, [&](Context&) {
    CUfunction only = *state().modules.at(module);
    const std::string_view defined = state().functions.at(only)->kernel->name;
    require(defined == &pointee(name), CUDA_ERROR_NOT_FOUND, "the module has {}, not {}", defined,
            name);
    pointee(function) = only;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** parameters, void** extra) {
  return call_in_context(__func__, [&](Context& context) {
    const Function& function = *state().functions.at(handle);
    Stream& stream = find_stream(context, stream_handle);
    require(function.context == &context, CUDA_ERROR_INVALID_HANDLE,
            "{} was loaded for another card", function.kernel->name);
    require(grid_z == 1 && block_y == 1 && block_z == 1, CUDA_ERROR_NOT_SUPPORTED,
            "only grids along x and y, of blocks along x, are simulated");
    require(shared_bytes == 0 && extra == nullptr, CUDA_ERROR_NOT_SUPPORTED,
            "dynamic shared memory and packed parameters are not simulated");
    Launch launch{.kernel = function.kernel,
                  .arguments = copy_arguments(*function.kernel, parameters),
                  .grid_x = grid_x,
                  .grid_y = grid_y,
                  .block_size = block_x,
                  .card = context.card};
    check_dimensions(launch);
    enqueue(stream, fmt::format("kernel {}", function.kernel->name),
            [launch = std::move(launch)] { run_launch(launch, state().memory); });
    if (!stream.capture) ++state().counters.kernel_launches;
  });
}
