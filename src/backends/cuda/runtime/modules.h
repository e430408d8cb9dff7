// From PTX to functions that a GPU can launch. The driver compiles, and the kernel cache keeps its
// cubins.
#pragma once

#include <functional>

#include "backends/cuda/runtime/context.h"
#include "base/hash.h"

namespace gradatim::cuda {

struct LoadedFunction {
  // Valid as long as the process lives.
  CUfunction function;
  // Whether it was found neither in memory nor on disk.
  bool was_compiled;
};

// Equal keys promise equal PTX, which defines the kernel `name`. Any thread may call this.
LoadedFunction load_function(Context& context, Hash key, const std::string& name,
                             const std::function<std::string()>& make_ptx);

}  // namespace gradatim::cuda
