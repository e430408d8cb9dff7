// The library's handle, its version and the descriptions of its statuses.
#include <cuda.h>

#include "cublaslt/call.h"

using namespace gradatim::simulated_gpu;

// It holds nothing, but the sanitizers see a handle that is leaked or destroyed twice.
struct cublasLtContext {};  // NOLINT(readability-identifier-naming): cublasLt.h declares it.

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return catch_rejection(__func__, [&] {
    auto& result = target_of<cublasLtHandle_t>(static_cast<void*>(handle));
    CUcontext context = nullptr;
    reject_unless(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr,
                  CUBLAS_STATUS_NOT_INITIALIZED, "this thread has no context");
    result = new cublasLtContext;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return catch_rejection(__func__, [&] { delete &target_of<cublasLtContext>(handle); });
}

std::size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE: return "an invalid value was passed to the function";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the requested functionality is not supported";
    default: return "a status that the simulated library never returns";
  }
}
