#pragma once

#include <gradatim/device.h>

#include "backends/backend.h"
#include "distributed/communicator.h"
#include "ir/input_sharding.h"

namespace gradatim::detail {

// What a program depends on besides its graph.
struct ProgramOptions {
  Device device;
  int threads = 1;
  bool check_nan = false;
  // 0 for none.
  std::int64_t memory_budget = 0;
  // State that this graph does not use, but that the budget and the report cover.
  std::int64_t idle_bytes = 0;
  // Null for one rank. With several, the program has a holding for each input.
  distributed::CommunicatorPtr communicator;
  bool shards_state = false;
  std::vector<ir::InputSharding> shardings;
  // Whether the plan is for XLA, which will split it as it is marked.
  bool keeps_marks = false;
  DType precision = DType::f32;
  // On a device, for each input: whether it stays in the device's memory from run to run, as state
  // does. The program copies any other into a buffer of its own. If the list is empty, none stays.
  std::vector<bool> resident;
  // Likewise, whether each output is computed where the caller wants it.
  std::vector<bool> resident_outputs;
  // Of each input, for memory that is the caller's. If the list is empty, it is the device's.
  std::vector<std::int64_t> alignments;
  backends::Tf32 tf32;

  int ranks() const { return communicator ? communicator->size() : 1; }
};

}  // namespace gradatim::detail
