// How the ranks of one host divide its processors and GPUs.
#pragma once

#include "base/os.h"
#include "distributed/communicator.h"

namespace gradatim::distributed {

struct Seat {
  Hash host;
  os::ProcessorSet processors;
  // Of CUDA_VISIBLE_DEVICES, with which a scheduler may give each rank GPUs of its own.
  Hash visible_gpus;
};

// Each rank gets an equal share of the processors that it has in common with others, and of the
// host's `quota`, and at least one thread.
int threads_for(std::span<const Seat> seats, int rank, std::optional<int> quota);

// Sets the communicator's place on its host, and its `threads` to the fewest that any rank has.
// OMP_NUM_THREADS, if set, is for each rank. Ranks that share processors drop OpenMP's binding.
void share_host(Communicator& communicator);

}  // namespace gradatim::distributed
