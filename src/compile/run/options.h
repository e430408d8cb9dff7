#pragma once

#include <gradatim/compile.h>

#include "compile/plan/program_options.h"
#include "tensor/trace.h"

namespace gradatim::detail {

struct StepOptions {
  ProgramOptions program;
  Trace::Options trace;
  bool profile = false;
};

// Throws unless a program can have this many.
int checked_threads(int threads);

// Checks the user's options, and fills in the defaults.
StepOptions resolve(const CompileOptions& options);

// The ranks of a host take its GPUs in order, from `first` on. Throws if there are too few.
Device device_of_rank(Device first, const distributed::Communicator& ranks);

}  // namespace gradatim::detail
