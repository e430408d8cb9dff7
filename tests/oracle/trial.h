// A graph with its data, and the ways to run one.
#pragma once

#include <gradatim/compile.h>

#include "ir/interpreter.h"

namespace gradatim::oracle {

struct Trial {
  ir::Graph graph;
  std::vector<ir::Array> inputs;
};

// All that a run leaves behind: the outputs, and then every input, whether stored to or not.
using Results = std::vector<ir::Array>;

Tensor to_tensor(const ir::Array& array);
ir::Array to_array(const Tensor& tensor);

// How `outputs` were recorded. The trial's first inputs are `inputs`.
Trial record(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs);

Results run_interpreted(const Trial& trial);

// The one that GRADATIM_TEST_DEVICE names, or the CPU.
Device test_device();

// Through the public `compile`, with a Buffer for each input that is stored to. It runs the step
// twice from the same state, and throws unless both runs give the same bits.
// It runs on the test device.
// With `squeeze`, it does so under the least memory budget that works.
Results run_compiled(const Trial& trial, int threads, bool squeeze = false);

// The same as one of the ranks in `options`. Each input is marked as a batch along its entry in
// `batch_axes`, or is state if that is -1.
Results run_as_rank(const Trial& trial, const CompileOptions& options,
                    const std::vector<int>& batch_axes);

}  // namespace gradatim::oracle
