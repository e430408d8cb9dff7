#include "backends/cuda/runtime/driver.h"

#include "base/error.h"

namespace gradatim::cuda {
namespace {

// That of NVIDIA's libraries, which need a driver of their own major version.
constexpr int kLeastVersion = 13000;
constexpr const char* kInstallDriver =
    "Install NVIDIA's driver, version 580 or later (in a container, start it with --gpus all); or "
    "run on the CPU";

std::string explain(const Driver& cuda, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  cuda.cuGetErrorName(result, &name);
  cuda.cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{}: {}", name, text);
}

Driver start() {
  const Library library("libcuda.so.1", kInstallDriver);
  // First, since an old driver lacks some of the other functions.
  int version = 0;
  library.function<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  if (version < kLeastVersion) {
    fail_unavailable(
        fmt::format("NVIDIA's driver is too old: it is for CUDA {}.{}, and {} is needed. {}",
                    version / 1000, version % 1000 / 10, kLeastVersion / 1000, kInstallDriver));
  }
  Driver cuda{library, version};
  const CUresult result = cuda.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    fail_unavailable(
        "NVIDIA's driver sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or run on the "
        "CPU");
  }
  if (result != CUDA_SUCCESS) {
    fail_unavailable(fmt::format("NVIDIA's driver does not start ({}). Check `nvidia-smi`. {}",
                                 explain(cuda, result), kInstallDriver));
  }
  return cuda;
}

}  // namespace

const Driver& driver() {
  // Never destroyed: a static tensor may give its memory back at exit.
  static const Driver& cuda = *new Driver(start());
  return cuda;
}

void succeed(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw OutOfMemory(fmt::format(
        "the GPU ran out of memory while {}; end other processes that use it (`nvidia-smi` lists "
        "them), or set a lower memory budget",
        doing));
  }
  fail_unavailable(fmt::format("the GPU failed while {} ({})", doing, explain(driver(), result)));
}

}  // namespace gradatim::cuda
