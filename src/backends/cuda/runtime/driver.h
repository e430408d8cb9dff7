// The part of CUDA's driver API that the back end uses.
#pragma once

#include <cuda.h>

#include <string_view>

#include "backends/cuda/runtime/libraries.h"

namespace gradatim::cuda {

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
struct Driver {
  Library library;
  int version;

  GRADATIM_IMPORT(cuInit);
  GRADATIM_IMPORT(cuGetErrorName);
  GRADATIM_IMPORT(cuGetErrorString);
  GRADATIM_IMPORT(cuDeviceGetCount);
  GRADATIM_IMPORT(cuDeviceGet);
  GRADATIM_IMPORT(cuDeviceGetName);
  GRADATIM_IMPORT(cuDeviceGetAttribute);
  GRADATIM_IMPORT(cuDevicePrimaryCtxRetain);
  GRADATIM_IMPORT(cuCtxPushCurrent);
  GRADATIM_IMPORT(cuCtxPopCurrent);

  GRADATIM_IMPORT(cuStreamCreate);
  GRADATIM_IMPORT(cuStreamDestroy);
  GRADATIM_IMPORT(cuStreamSynchronize);
  GRADATIM_IMPORT(cuStreamWaitEvent);
  GRADATIM_IMPORT(cuEventCreate);
  GRADATIM_IMPORT(cuEventDestroy);
  GRADATIM_IMPORT(cuEventRecord);
  GRADATIM_IMPORT(cuEventRecordWithFlags);
  GRADATIM_IMPORT(cuEventSynchronize);
  GRADATIM_IMPORT(cuEventElapsedTime);

  GRADATIM_IMPORT(cuMemGetInfo);
  GRADATIM_IMPORT(cuMemPoolCreate);
  GRADATIM_IMPORT(cuMemPoolSetAttribute);
  GRADATIM_IMPORT(cuMemPoolTrimTo);
  GRADATIM_IMPORT(cuMemAllocFromPoolAsync);
  GRADATIM_IMPORT(cuMemFreeAsync);
  GRADATIM_IMPORT(cuMemHostAlloc);
  GRADATIM_IMPORT(cuMemcpyHtoDAsync);
  GRADATIM_IMPORT(cuMemcpyDtoHAsync);
  GRADATIM_IMPORT(cuMemcpyDtoDAsync);
  GRADATIM_IMPORT(cuPointerGetAttribute);

  GRADATIM_IMPORT(cuLinkCreate);
  GRADATIM_IMPORT(cuLinkAddData);
  GRADATIM_IMPORT(cuLinkComplete);
  GRADATIM_IMPORT(cuLinkDestroy);
  GRADATIM_IMPORT(cuModuleLoadData);
  GRADATIM_IMPORT(cuModuleGetFunction);
  GRADATIM_IMPORT(cuLaunchKernel);

  GRADATIM_IMPORT(cuStreamBeginCapture);
  GRADATIM_IMPORT(cuStreamEndCapture);
  GRADATIM_IMPORT(cuGraphInstantiateWithFlags);
  GRADATIM_IMPORT(cuGraphLaunch);
  GRADATIM_IMPORT(cuGraphDestroy);
  GRADATIM_IMPORT(cuGraphExecDestroy);
};
// NOLINTEND(readability-identifier-naming)

// Loads and starts it on first use. Throws, with the remedy, if it is missing or too old, or if it
// sees no GPU.
const Driver& driver();

// Throws unless a call succeeded. `doing` is as in "launching a kernel".
void succeed(CUresult result, std::string_view doing);

}  // namespace gradatim::cuda
