#pragma once

#include <filesystem>

namespace gradatim::cli {

struct InspectOptions {
  std::string file;
  bool json = false;
  // If set, the stage at which to print `graph` in place of the description.
  std::string ir_stage;
  std::size_t graph = 0;
};

// Checks all of a step file or a checkpoint, and describes it. It holds none of the state in
// memory.
void inspect(const InspectOptions& options);

}  // namespace gradatim::cli
