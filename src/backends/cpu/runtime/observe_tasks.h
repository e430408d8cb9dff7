// Tasks that look at a value while a program runs.
#pragma once

#include <gradatim/base.h>

#include <memory>

#include "backends/cpu/runtime/task.h"

namespace gradatim::cpu {

// Throws `error` unless the bool at `condition` is true.
std::unique_ptr<Task> make_check_task(Address condition, Error error);

// Writes `label` and the first elements of a dense tensor to stderr.
std::unique_ptr<Task> make_print_task(Address tensor, DType dtype, Shape shape, std::string label);

}  // namespace gradatim::cpu
