// Loop nests that share a launch. A launch costs as much as a small kernel's work, and a model has
// hundreds of small tensors to update.
#include <algorithm>
#include <set>

#include "backends/cuda/legalize.h"
#include "backends/cuda/load.h"

namespace gradatim::cuda {
namespace {

using lowering::CommandList;
using lowering::LoopNest;

// A kernel this small takes about as long as its launch.
constexpr std::int64_t kSmallElements = 1 << 16;
constexpr std::size_t kMostNests = 32;
// A kernel's parameters may take 4 KiB.
constexpr std::size_t kMostArguments = 500;

bool is_small_update(const CommandList& list, const Command& command) {
  const auto* nest = std::get_if<LoopNest>(&command.operation);
  return nest != nullptr && numel(nest->shape) <= kSmallElements &&
         std::ranges::all_of(command.writes(), [&](const View& view) {
           return list.buffers[view.address.buffer].is_guarded;
         });
}

// The buffers that some commands use.
class Accessed {
 public:
  void add(const Command& command) {
    for (const View& view : command.reads()) read_.insert(view.address.buffer);
    for (const View& view : command.writes()) written_.insert(view.address.buffer);
  }

  // Whether it would matter if `command` ran before or after them.
  bool conflicts_with(const Command& command) const {
    const auto is_read = [&](const View& view) { return read_.contains(view.address.buffer); };
    const auto is_written = [&](const View& view) {
      return written_.contains(view.address.buffer);
    };
    return std::ranges::any_of(command.reads(), is_written) ||
           std::ranges::any_of(command.writes(), is_read) ||
           std::ranges::any_of(command.writes(), is_written);
  }

 private:
  std::set<int> read_;
  std::set<int> written_;
};

Hash likeness(const Command& command) {
  const auto& nest = std::get<LoopNest>(command.operation);
  Hasher hasher;
  hasher.add(nest.kernel.hash());
  hasher.add(nest.shape);
  return hasher.finish();
}

GpuKernel kernel_of(const Loader& loader, const Command& command, int batch) {
  const auto& nest = std::get<LoopNest>(command.operation);
  return loop_nest_kernel(nest.kernel, choose_tiling(nest, loader.list),
                          loader.is_predicated(command), batch);
}

// Such updates write only inputs, so they may run together although the arena has been planned.
std::size_t count_batch(const Loader& loader, std::span<const Command> commands) {
  const Command& first = commands.front();
  if (!is_small_update(loader.list, first)) return 1;
  const Hash key = kernel_of(loader, first, 1).source.key;
  const std::size_t arguments = std::get<LoopNest>(first.operation).tensors.size();
  const std::size_t most = std::min({commands.size(), kMostNests, kMostArguments / arguments});
  Accessed accessed;
  std::size_t count = 1;
  for (; count < most; ++count) {
    accessed.add(commands[count - 1]);
    const Command& next = commands[count];
    if (!is_small_update(loader.list, next) || accessed.conflicts_with(next) ||
        kernel_of(loader, next, 1).source.key != key) {
      break;
    }
  }
  return count;
}

}  // namespace

void gather_small_updates(CommandList& list) {
  std::vector<Command> kept;
  std::multimap<Hash, Command> moved;
  Accessed later;
  for (auto command = list.commands.rbegin(); command != list.commands.rend(); ++command) {
    const bool can_move = is_small_update(list, *command) && !later.conflicts_with(*command);
    later.add(*command);
    if (can_move) {
      const Hash key = likeness(*command);
      moved.emplace(key, std::move(*command));
    } else {
      kept.push_back(std::move(*command));
    }
  }
  std::ranges::reverse(kept);
  for (auto& [key, command] : moved) kept.push_back(std::move(command));
  list.commands = std::move(kept);
}

std::size_t load_loop_nests(Loader& loader, std::span<Command> commands) {
  const std::span batch = commands.first(count_batch(loader, commands));
  std::vector<Address> arguments;
  for (Command& command : batch) {
    for (const View& view : std::get<LoopNest>(command.operation).tensors)
      arguments.push_back(view.address);
    if (&command != &batch.front()) command.name += " (in the launch above)";
  }
  const auto count = static_cast<int>(batch.size());
  loader.launch(batch.front(), kernel_of(loader, batch.front(), count), std::move(arguments),
                count);
  return batch.size();
}

}  // namespace gradatim::cuda
