// A finished program for a GPU: launches over memory whose every address was planned.
#pragma once

#include "backends/backend.h"
#include "backends/cuda/runtime/launch.h"
#include "backends/cuda/runtime/workspace.h"

namespace gradatim::cuda {

// What the host makes of a run's status and prints.
struct Outcomes {
  struct Print {
    std::string label;
    ir::Type type;
    // It is shown unless one of the first so many failures has happened.
    std::int64_t earlier_failures;
  };

  // For each command that can fail, in order: its error, given Status::index.
  std::vector<std::function<Error(std::int64_t)>> failures;
  std::vector<Print> prints;
};

struct Plan {
  std::vector<lowering::Buffer> buffers;
  WorkspaceLayout layout;
  Launches launches;
  // The number of the first launch of each command, and then that of all the launches.
  std::vector<std::size_t> first_launches;
  std::vector<CUfunction> functions;
  Outcomes outcomes;
  // Null for one rank.
  distributed::CommunicatorPtr communicator;
};

// The second time that it runs on the same addresses, it becomes a CUDA graph. A run waits for the
// GPU only if it can fail, prints, is timed, has results on the host, or involves other ranks.
std::unique_ptr<backends::Program> make_program(Plan plan, Context& context);

}  // namespace gradatim::cuda
