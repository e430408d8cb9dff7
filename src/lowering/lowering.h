// From a fused graph to commands. It knows no device.
#pragma once

#include "lowering/placement.h"

namespace gradatim::lowering {

struct LoweringOptions {
  // Of every buffer.
  std::int64_t alignment = 1;
  // In a job of several ranks, this one's number.
  std::optional<int> rank;
  // For each input, or empty for none: see Buffer::is_resident.
  std::vector<bool> resident;
  // Likewise for each output.
  std::vector<bool> resident_outputs;
  // Of each input, or empty if all have `alignment`.
  std::vector<std::int64_t> alignments;
};

// The commands of a graph that passes::form_kernels made. Its temporaries have no places yet.
CommandList lower(const ir::Graph& graph, const LoweringOptions& options);

// Adds those of a graph whose inputs and outputs are given, such as the body of a loop.
void lower_into(CommandBuilder& out, const ir::Graph& graph, Ports ports, std::optional<int> rank);

}  // namespace gradatim::lowering
