#include "backends/backend.h"

#include "lowering/lowering.h"

namespace gradatim::backends {

Commands commands_for(const Backend& backend, const ir::Graph& fused, std::optional<int> rank,
                      std::vector<bool> resident) {
  Commands commands{lowering::lower(fused, {backend.spec().alignment, rank, std::move(resident)})};
  backend.legalize(commands.list);
  commands.live = lowering::plan_memory(commands.list);
  return commands;
}

}  // namespace gradatim::backends
