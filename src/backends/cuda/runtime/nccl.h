// The part of NCCL that the back end uses.
#pragma once

#include <nccl.h>

#include <string_view>

#include "backends/cuda/runtime/libraries.h"

namespace gradatim::cuda {

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
struct Nccl {
  Library library{"libnccl.so.2", std::string("Several GPUs need NCCL. ") + kInstallLibraries};

  GRADATIM_IMPORT(ncclGetErrorString);
  GRADATIM_IMPORT(ncclGetLastError);
  GRADATIM_IMPORT(ncclGetUniqueId);
  GRADATIM_IMPORT(ncclCommInitRank);
  GRADATIM_IMPORT(ncclCommGetAsyncError);
  GRADATIM_IMPORT(ncclCommDestroy);

  GRADATIM_IMPORT(ncclAllGather);
  GRADATIM_IMPORT(ncclAllReduce);
  GRADATIM_IMPORT(ncclGroupStart);
  GRADATIM_IMPORT(ncclGroupEnd);
  GRADATIM_IMPORT(ncclSend);
  GRADATIM_IMPORT(ncclRecv);
};
// NOLINTEND(readability-identifier-naming)

// Loads it on first use. Throws, with the remedy, if it is missing.
const Nccl& nccl();

// With NCCL's own account of its latest error.
std::string describe(ncclResult_t result, std::string_view doing);

// Throws unless a call succeeded.
void succeed(ncclResult_t result, std::string_view doing);

}  // namespace gradatim::cuda
