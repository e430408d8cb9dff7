#include "backends/cuda/fold_copies.h"

#include <algorithm>
#include <ranges>

namespace gradatim::cuda {
namespace {

using lowering::Command;
using lowering::CommandList;
using lowering::Kernel;
using lowering::LoopNest;
using lowering::View;

bool uses_buffer(const std::vector<View>& views, const View& view) {
  return std::ranges::any_of(
      views, [&](const View& v) { return v.address.buffer == view.address.buffer; });
}

// Returns whether one of the earlier commands now does the copy's work.
bool fold_copy(std::span<Command> earlier, const View& from, const View& to) {
  for (Command& command : std::views::reverse(earlier)) {
    if (uses_buffer(command.reads(), to) || uses_buffer(command.writes(), to)) return false;
    if (!uses_buffer(command.writes(), from)) continue;
    auto* nest = std::get_if<LoopNest>(&command.operation);
    if (nest == nullptr) return false;
    for (const Kernel::Store store : nest->kernel.stores()) {
      const View& stored = nest->tensors[store.tensor];
      if (stored.type.dtype != from.type.dtype || stored.type.numel() != from.type.numel())
        continue;
      const std::optional<View> source = from.reshaped(stored.type.shape);
      const std::optional<View> target = to.reshaped(stored.type.shape);
      if (!source || !target || !source->coincides_with(stored)) continue;
      nest->kernel.store(store.node, static_cast<int>(nest->tensors.size()));
      nest->tensors.push_back(*target);
      return true;
    }
    return false;
  }
  return false;
}

}  // namespace

void fold_copies(CommandList& list) {
  std::vector<Command> kept;
  for (Command& command : list.commands) {
    const auto* nest = std::get_if<LoopNest>(&command.operation);
    const bool copies = nest != nullptr && nest->tensors.size() == 2 &&
                        nest->kernel.nodes().size() == 1 &&
                        nest->kernel.nodes()[0].role == Kernel::Role::load;
    if (!copies || !fold_copy(kept, nest->tensors[0], nest->tensors[1]))
      kept.push_back(std::move(command));
  }
  list.commands = std::move(kept);
}

}  // namespace gradatim::cuda
