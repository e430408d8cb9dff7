#pragma once

#include "backends/cpu/runtime/task.h"
#include "lowering/commands.h"

namespace gradatim::cpu {

// For f32 with any strides. Each element of the result is written once, by one thread, for a
// gradient too.
std::unique_ptr<Task> make_resample_task(const lowering::Resample& resample, int threads);

}  // namespace gradatim::cpu
