#pragma once

#include "backends/backend.h"

namespace gradatim::cuda {

// Its kernels are compiled on `threads` threads. The communicator is null for one rank.
std::unique_ptr<backends::Backend> make_backend(Device device, int threads,
                                                distributed::CommunicatorPtr communicator,
                                                backends::Tf32 tf32);

}  // namespace gradatim::cuda
