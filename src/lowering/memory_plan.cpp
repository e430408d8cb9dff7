#include "lowering/memory_plan.h"

#include <numeric>

#include "lowering/arena.h"
#include "lowering/builder.h"
#include "lowering/spacing.h"

namespace gradatim::lowering {
namespace {

void plan_bodies(CommandList& list) {
  CommandBuilder builder(list);
  for (Command& command : list.commands) {
    const auto* repeat = std::get_if<Repeat>(&command.operation);
    if (repeat == nullptr) continue;
    plan_memory(*repeat->body);
    if (repeat->body->arena_bytes <= repeat->on_chip_bytes) continue;
    const std::int64_t copies = repeat->order == Repeat::Order::parallel ? repeat->rounds : 1;
    builder.add_scratch(command, copies * repeat->body->arena_bytes);
  }
}

// Of each buffer that is a temporary in use.
std::vector<std::optional<Lifetime>> lifetimes_of(const CommandList& list) {
  std::vector<std::optional<Lifetime>> used(list.buffers.size());
  const auto count = static_cast<int>(list.commands.size());
  // The commands from `first` to `last` run together.
  for (int position = 0, first = 0, last = 0; position < count; ++position) {
    if (!list.commands[position].is_concurrent) first = last = position;
    while (last + 1 < count && list.commands[last + 1].is_concurrent) ++last;
    const auto use = [&](const View& view) {
      const Buffer& buffer = list.buffers[view.address.buffer];
      if (buffer.space != Buffer::Space::arena) return;
      std::optional<Lifetime>& lifetime = used[view.address.buffer];
      if (!lifetime) lifetime = {round_up(buffer.bytes, list.alignment), first};
      lifetime->last = last;
    };
    const Command& command = list.commands[position];
    const auto [reads, writes] = command.accesses();
    for (const View* view : reads) use(*view);
    for (const View* view : writes) use(*view);
    if (command.scratch) use(*command.scratch);
  }
  return used;
}

}  // namespace

LiveBytes plan_memory(CommandList& list, bool commands_overlap) {
  plan_bodies(list);
  const std::vector<std::optional<Lifetime>> used = lifetimes_of(list);
  std::vector<Lifetime> lifetimes;
  for (const std::optional<Lifetime>& lifetime : used) {
    if (lifetime) lifetimes.push_back(*lifetime);
  }
  const Arena arena = commands_overlap ? plan_spaced_arena(lifetimes) : plan_arena(lifetimes);
  auto offset = arena.offsets.begin();
  for (std::size_t buffer = 0; buffer < used.size(); ++buffer) {
    if (used[buffer]) list.buffers[buffer].at = *offset++;
  }
  list.arena_bytes = arena.bytes;

  LiveBytes live;
  for (const auto& [bytes, first, last] : lifetimes) {
    std::vector<std::int64_t>& changes = live.by_command[list.commands[first].origin.phase];
    changes.resize(list.commands.size());
    changes[first] += bytes;
    if (last + 1 < std::ssize(changes)) changes[last + 1] -= bytes;
  }
  for (auto& [phase, bytes] : live.by_command) {
    std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
    if (bytes[arena.fullest] > 0) live.when_fullest[phase] = bytes[arena.fullest];
  }
  return live;
}

}  // namespace gradatim::lowering
