#include "backends/backend.h"

#include "base/stopwatch.h"

namespace gradatim::backends {

Commands commands_for(const Backend& backend, const ir::Graph& fused,
                      lowering::LoweringOptions options) {
  options.alignment = backend.spec().alignment;
  Commands commands{timed("lower", [&] { return lowering::lower(fused, options); })};
  timed("legalize", [&] { backend.legalize(commands.list); });
  commands.live = timed("place buffers", [&] {
    return lowering::plan_memory(commands.list, backend.overlaps_commands());
  });
  return commands;
}

}  // namespace gradatim::backends
