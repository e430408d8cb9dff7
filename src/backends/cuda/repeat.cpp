// The launches of a loop: one kernel, or else its body's launches for each round.
#include <algorithm>
#include <set>

#include "backends/cuda/load.h"
#include "backends/cuda/on_chip.h"
#include "backends/cuda/runtime/replay.h"

namespace gradatim::cuda {
namespace {

using lowering::Buffer;
using lowering::Repeat;

Locate locate(const Loader& loader, const Command& command, const Repeat& repeat,
              const Buffer& buffer) {
  if (buffer.space == Buffer::Space::constant) {
    return [offset = loader.layout.constants.at(buffer.at)](const Frame& outer, std::int64_t) {
      return outer.status + offset;
    };
  }
  if (buffer.space == Buffer::Space::arena) {
    return [address = Address{command.scratch->address.buffer, buffer.at}](
               const Frame& outer, std::int64_t) { return outer.at(address); };
  }
  return [binding = repeat.bindings[buffer.at]](const Frame& outer, std::int64_t round) {
    return outer.at(binding.in_round(round));
  };
}

std::set<int> buffers_of(std::span<const Command> commands) {
  std::set<int> buffers;
  for (const Command& command : commands) {
    for (const View& view : command.reads()) buffers.insert(view.address.buffer);
    for (const View& view : command.writes()) buffers.insert(view.address.buffer);
    if (command.scratch) buffers.insert(command.scratch->address.buffer);
  }
  return buffers;
}

// Whether the commands can be a graph of their own. Their addresses must be the same in every
// round, and an exchange would have to end in the graph that starts it.
bool can_replay(std::span<const Command> commands, const Repeat& repeat) {
  const auto moves = [&](int number) {
    const Buffer& buffer = repeat.body->buffers[number];
    if (buffer.space != Buffer::Space::input) return false;
    const auto& [tensors, step] = repeat.bindings[buffer.at];
    return step != 0 || tensors.size() > 1;
  };
  return std::ranges::none_of(buffers_of(commands), moves) &&
         std::ranges::none_of(commands, lowering::contains<lowering::Collective>);
}

// The first of the commands, with those that share its launch.
std::span<Command> first_batch(std::span<Command> commands) {
  std::size_t count = 1;
  while (count < commands.size() && commands[count].is_concurrent) ++count;
  return commands.first(count);
}

Launches load_body(const Loader& outer, const Repeat& repeat) {
  Launches all;
  for (std::span<Command> rest = repeat.body->commands; !rest.empty();) {
    std::size_t fixed = 0;
    while (fixed < rest.size() && can_replay(first_batch(rest.subspan(fixed)), repeat))
      fixed += first_batch(rest.subspan(fixed)).size();
    const std::span<Command> run = fixed > 0 ? rest.first(fixed) : first_batch(rest);
    rest = rest.subspan(run.size());

    Loader loader{*repeat.body, outer.may_fail, outer.layout, outer.needs, outer.outcomes};
    load_commands(loader, run);
    if (fixed > 0 && count_nodes(loader.launches) >= kLeastReplayedNodes) {
      const std::set<int> buffers = buffers_of(run);
      all.push_back(
          make_replay_launch(std::move(loader.launches), {buffers.begin(), buffers.end()}));
    } else {
      std::ranges::move(loader.launches, std::back_inserter(all));
    }
  }
  return all;
}

}  // namespace

void load(Loader& loader, Command& command, const Repeat& repeat) {
  if (repeat.is_native) return load_on_chip(loader, command);
  std::vector<Locate> buffers;
  for (const Buffer& buffer : repeat.body->buffers)
    buffers.push_back(locate(loader, command, repeat, buffer));
  loader.launches.push_back(make_repeat_launch(load_body(loader, repeat), std::move(buffers),
                                               repeat.rounds,
                                               repeat.order == Repeat::Order::reverse));
}

}  // namespace gradatim::cuda
