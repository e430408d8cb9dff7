// A collective, or a group of sends and receives: what one of NCCL's kernels does.
#pragma once

#include "nccl/communicator.h"

namespace gradatim::simulated_gpu {

struct Operation {
  enum class Kind : std::uint64_t { all_gather, all_reduce, point_to_point };

  // Device memory. One with no address is neither sent nor received.
  struct Buffer {
    CUdeviceptr address = 0;
    std::uint64_t bytes = 0;
    std::uint64_t type = 0;
  };

  Kind kind;
  std::shared_ptr<Communicator> communicator;
  CUstream stream;
  // By rank. An all-reduce receives the greatest of the i64 elements that all send.
  std::vector<Buffer> sent = std::vector<Buffer>(communicator->size);
  std::vector<Buffer> received = std::vector<Buffer>(communicator->size);
};

// When it runs, it waits for its peers, and faults unless they have queued its counterpart.
void enqueue_operation(Operation operation);

}  // namespace gradatim::simulated_gpu
