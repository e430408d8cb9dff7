#include "backends/cuda/load.h"

#include <algorithm>
#include <set>

#include "backends/cuda/on_chip.h"
#include "backends/cuda/runtime/replay.h"
#include "base/error.h"

namespace gradatim::cuda {
namespace {

using lowering::Buffer;
using lowering::Repeat;

std::vector<std::size_t> load_commands(Loader& loader, std::span<Command> commands);

// For the commands that no plan for a GPU holds.
template <class Operation>
void load(Loader& /*loader*/, Command& command, const Operation& /*operation*/) {
  fail("internal error: a GPU cannot run {}", command.name);
}

void load(Loader& loader, Command& command, const lowering::Check& check) {
  const Address failure = loader.add_failure(
      [error = Error(check.message, check.code)](std::int64_t) { return error; });
  loader.launch(command, check_kernel(), {check.condition.address, failure});
}

// The host shows it when the run has ended.
void load(Loader& loader, Command& /*command*/, const lowering::Print& print) {
  auto& [failures, prints] = loader.outcomes;
  const std::int64_t offset = std::int64_t{sizeof(Status)} + std::ssize(prints) * kPrintBytes;
  const std::int64_t bytes = std::min(print.value.type.bytes(), kPrintBytes);
  if (bytes > 0) loader.launches.push_back(make_print_launch(print.value.address, bytes, offset));
  prints.push_back({print.label, print.value.type, std::ssize(failures)});
}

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

std::vector<int> buffers_of(const Command& command) {
  std::vector<int> buffers;
  for (const View& view : command.reads()) buffers.push_back(view.address.buffer);
  for (const View& view : command.writes()) buffers.push_back(view.address.buffer);
  if (command.scratch) buffers.push_back(command.scratch->address.buffer);
  return buffers;
}

// A long run of commands whose addresses are the same in every round can be a graph of its own.
void load_steps(Loader& loader, const Repeat& repeat) {
  const auto moves = [&](const Command& command) {
    return std::ranges::any_of(buffers_of(command), [&](int number) {
      const Buffer& buffer = repeat.body->buffers[number];
      if (buffer.space != Buffer::Space::input) return false;
      const auto& [tensors, step] = repeat.bindings[buffer.at];
      return step != 0 || tensors.size() > 1;
    });
  };
  for (std::span<Command> rest = repeat.body->commands; !rest.empty();) {
    // Commands that share a launch stay together.
    const auto launch_at = [&](std::size_t first) {
      std::size_t count = 1;
      while (first + count < rest.size() && rest[first + count].is_concurrent) ++count;
      return rest.subspan(first, count);
    };
    std::size_t fixed = 0;
    while (fixed < rest.size() && std::ranges::none_of(launch_at(fixed), moves))
      fixed += launch_at(fixed).size();
    const std::span<Command> run = fixed > 0 ? rest.first(fixed) : launch_at(0);
    Launches earlier = std::exchange(loader.launches, {});
    load_commands(loader, run);
    if (fixed > 0 && count_nodes(loader.launches) >= kLeastReplayedNodes) {
      std::set<int> buffers;
      for (const Command& command : run)
        std::ranges::copy(buffers_of(command), std::inserter(buffers, buffers.end()));
      earlier.push_back(
          make_replay_launch(std::move(loader.launches), {buffers.begin(), buffers.end()}));
    } else {
      std::ranges::move(loader.launches, std::back_inserter(earlier));
    }
    loader.launches = std::move(earlier);
    rest = rest.subspan(run.size());
  }
}

void load(Loader& loader, Command& command, const Repeat& repeat) {
  if (repeat.is_native) return load_on_chip(loader, command);
  Loader inner{*repeat.body, loader.may_fail, loader.layout, loader.needs, loader.outcomes};
  load_steps(inner, repeat);
  std::vector<Locate> buffers;
  for (const Buffer& buffer : repeat.body->buffers)
    buffers.push_back(locate(loader, command, repeat, buffer));
  loader.launches.push_back(make_repeat_launch(std::move(inner.launches), std::move(buffers),
                                               repeat.rounds,
                                               repeat.order == Repeat::Order::reverse));
}

// They share one launch.
void load_loop_nests(Loader& loader, std::span<Command> batch) {
  std::vector<Address> arguments;
  for (Command& command : batch) {
    for (const View& view : std::get<lowering::LoopNest>(command.operation).tensors)
      arguments.push_back(view.address);
    if (command.is_concurrent) command.name += " (in the launch above)";
  }
  Command& first = batch.front();
  const auto& nest = std::get<lowering::LoopNest>(first.operation);
  const auto count = static_cast<int>(batch.size());
  loader.launch(first,
                loop_nest_kernel(nest.kernel, choose_tiling(nest, loader.list),
                                 loader.is_predicated(first), count),
                std::move(arguments), count);
}

// Returns Plan::first_launches.
std::vector<std::size_t> load_commands(Loader& loader, std::span<Command> commands) {
  std::vector<std::size_t> first_launches{0};
  while (!commands.empty()) {
    Command& command = commands.front();
    std::size_t count = 1;
    if (std::holds_alternative<lowering::LoopNest>(command.operation)) {
      while (count < commands.size() && commands[count].is_concurrent) ++count;
      load_loop_nests(loader, commands.first(count));
    } else {
      load_command(loader, command);
    }
    first_launches.insert(first_launches.end(), count, loader.launches.size());
    commands = commands.subspan(count);
  }
  return first_launches;
}

}  // namespace

void load_command(Loader& loader, Command& command) {
  std::visit([&](const auto& operation) { load(loader, command, operation); }, command.operation);
}

bool Loader::is_predicated(const Command& command) const {
  return may_fail && std::ranges::any_of(command.writes(), [&](const View& view) {
           return list.buffers[view.address.buffer].is_guarded;
         });
}

Address Loader::add_failure(std::function<Error(std::int64_t)> error) const {
  outcomes.failures.push_back(std::move(error));
  return {.offset = std::ssize(outcomes.failures)};
}

void Loader::launch(Command& command, GpuKernel kernel, std::vector<Address> arguments, int batch) {
  if (inline_kernel) return inline_kernel(std::move(kernel), std::move(arguments));
  const std::string name = kernel.name();
  if (!command.name.ends_with(" (" + name + ")")) command.name += " (" + name + ")";
  const auto [entry, is_new] =
      needs.kernel_numbers.try_emplace(kernel.source.key, needs.kernels.size());
  launches.push_back(make_kernel_launch(entry->second, {kernel.blocks, kernel.threads, batch},
                                        std::move(arguments), name));
  if (is_new) needs.kernels.push_back(std::move(kernel));
}

Plan make_plan(lowering::CommandList& list, Needs& needs) {
  Plan plan{list.buffers, WorkspaceLayout(list)};
  Loader loader{list, list.may_fail(), plan.layout, needs, plan.outcomes};
  plan.first_launches = load_commands(loader, list.commands);
  plan.launches = std::move(loader.launches);
  return plan;
}

}  // namespace gradatim::cuda
