#include "backends/backend.h"

namespace gradatim::backends {

Commands commands_for(const Backend& backend, const ir::Graph& fused,
                      lowering::LoweringOptions options) {
  options.alignment = backend.spec().alignment;
  Commands commands{lowering::lower(fused, options)};
  backend.legalize(commands.list);
  commands.live = lowering::plan_memory(commands.list);
  return commands;
}

}  // namespace gradatim::backends
