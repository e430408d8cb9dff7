#pragma once

#include <cuda.h>

#include <atomic>
#include <memory>
#include <vector>

#include "nccl/call.h"
#include "nccl/socket.h"

namespace gradatim::simulated_gpu {

struct Communicator {
  int rank;
  int size;
  CUcontext context;
  // By rank. Its own is not connected.
  std::vector<Socket> peers;
  // By rank, the operations with it that have been queued or captured.
  std::vector<std::uint64_t> issued;
  std::uint64_t operations_run = 0;
  std::atomic<ncclResult_t> asynchronous_error = ncclSuccess;
};

// Refuses a handle that is null or destroyed. Queued work and graphs hold a reference.
std::shared_ptr<Communicator> find_communicator(ncclComm_t handle);

}  // namespace gradatim::simulated_gpu
