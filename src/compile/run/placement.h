// Putting a program's inputs in the memory where it reads them.
//
// A GPU program uses its resident inputs by address, and must be captured again if one changes. So
// state moves to the device once, and keeps its block there from then on.
#pragma once

#include "compile/plan/executable.h"
#include "compile/trace/step_graph.h"

namespace gradatim::detail {

// For `ProgramOptions::resident`: all that the step stores to, and the state and constants that it
// reads, except
// - scalars, such as a learning rate, which the host may rewrite before every step;
// - borrowed memory, whose current contents each step must see;
// - what lives on another GPU, which a mere read must not evict.
std::vector<bool> choose_resident(const StepGraph& step, std::span<const Tensor> inputs,
                                  Device device);

// The data to run the program on. Lazy inputs are computed. Resident ones move to the program's
// device for good, while a CPU program gets a temporary copy of what lives on a GPU.
std::vector<StoragePtr> place_inputs(const std::vector<Tensor>& inputs, const Executable& program);

// `data` is the value of `slot`. Afterwards it lies in `memory`, and only the slot would see it
// change.
void make_writable(const Slot& slot, StoragePtr& data, DeviceMemory* memory);

}  // namespace gradatim::detail
