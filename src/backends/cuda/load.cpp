#include "backends/cuda/load.h"

#include <algorithm>

#include "backends/cuda/batches.h"
#include "base/error.h"

namespace gradatim::cuda {
namespace {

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

// They share one launch.
void load_loop_nests(Loader& loader, std::span<Command> batch) {
  for (Command& command : batch) {
    if (command.is_concurrent) command.name += " (in the launch above)";
  }
  Command& first = batch.front();
  auto [kernel, arguments, grids] =
      kernel_of_batch(batch, loader.list, loader.is_predicated(first));
  loader.launch(first, std::move(kernel), std::move(arguments), grids);
}

}  // namespace

std::vector<std::size_t> load_commands(Loader& loader, std::span<Command> commands) {
  std::vector<std::size_t> first_launches{0};
  while (!commands.empty()) {
    Command& command = commands.front();
    std::size_t count = 1;
    if (std::holds_alternative<lowering::LoopNest>(command.operation)) {
      while (count < commands.size() && commands[count].is_concurrent) ++count;
      load_loop_nests(loader, commands.first(count));
    } else {
      std::visit([&](const auto& operation) { load(loader, command, operation); },
                 command.operation);
    }
    first_launches.insert(first_launches.end(), count, loader.launches.size());
    commands = commands.subspan(count);
  }
  return first_launches;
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
