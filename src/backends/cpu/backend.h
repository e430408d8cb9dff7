#pragma once

#include "backends/backend.h"

namespace gradatim::cpu {

std::unique_ptr<backends::Backend> make_backend(int threads,
                                                distributed::CommunicatorPtr communicator);

}  // namespace gradatim::cpu
