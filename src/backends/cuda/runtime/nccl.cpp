#include "backends/cuda/runtime/nccl.h"

#include <fmt/format.h>

#include <cstdlib>

namespace gradatim::cuda {

const Nccl& nccl() {
  static const Nccl& library = *[] {
    // By default NCCL registers the buffers of a captured call, which is only for memory from its
    // own allocator. It has no other switch than this variable.
    setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);
    return new Nccl;
  }();
  return library;
}

std::string describe(ncclResult_t result, std::string_view doing) {
  const std::string_view detail = nccl().ncclGetLastError(nullptr);
  return fmt::format("NCCL failed while {} ({}{}{}); NCCL_DEBUG=WARN makes it say more", doing,
                     nccl().ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
}

void succeed(ncclResult_t result, std::string_view doing) {
  if (result != ncclSuccess) fail_unavailable(describe(result, doing));
}

}  // namespace gradatim::cuda
