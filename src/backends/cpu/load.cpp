#include "backends/cpu/load.h"

#include <fmt/format.h>

#include "backends/cpu/runtime/exchange_tasks.h"
#include "backends/cpu/runtime/loop_tasks.h"
#include "backends/cpu/runtime/observe_tasks.h"
#include "base/error.h"
#include "lowering/describe.h"

namespace gradatim::cpu {
namespace {

using lowering::Buffer;
using lowering::Collective;
using lowering::CommandList;
using lowering::Repeat;

std::vector<std::size_t> load_commands(Loader& loader, CommandList& list);

void load(Loader& loader, Command& /*command*/, const Collective& collective) {
  if (collective.kind == Collective::Kind::error_all_reduce) {
    loader.tasks.push_back(make_error_all_reduce_task());
  } else if (collective.kind == Collective::Kind::wait) {
    loader.tasks.push_back(make_wait_task(collective.received->address));
  } else {
    const View& sent = *collective.sent;
    const distributed::Exchange layout{.elements = sent.type.shape.back(),
                                       .element_bytes = static_cast<int>(sent.element_bytes()),
                                       .scatters = sent.type.rank() == 2};
    loader.tasks.push_back(make_exchange_task(sent.address, collective.received->address, layout));
  }
}

void load(Loader& loader, Command& /*command*/, const lowering::Check& check) {
  loader.tasks.push_back(
      make_check_task(check.condition.address, Error(check.message, check.code)));
}

void load(Loader& loader, Command& /*command*/, const lowering::Print& print) {
  const View& x = print.value;
  loader.tasks.push_back(make_print_task(x.address, x.type.dtype, x.type.shape, print.label));
}

// Where a buffer of the body lies in the list around it.
Binding binding_of(Loader& outer, const Command& command, const Repeat& repeat,
                   const Buffer& buffer) {
  if (buffer.space == Buffer::Space::constant)
    return {outer.buffers.constant({DType::i64, {}}, buffer.at).address};
  if (buffer.space == Buffer::Space::arena) {
    const bool has_copies = repeat.order == Repeat::Order::parallel;
    return {{command.scratch->address.buffer, buffer.at},
            has_copies ? repeat.body->arena_bytes : 0};
  }
  const auto& [tensors, step] = repeat.bindings[buffer.at];
  Binding binding{tensors.front().address, step};
  if (tensors.size() > 1) {
    for (const View& tensor : tensors) binding.listed.push_back(tensor.address);
  }
  return binding;
}

void load(Loader& loader, Command& command, const Repeat& repeat) {
  Loader inner{CommandBuilder(*repeat.body), loader.setting.inside(repeat), loader.target,
               loader.kernels};
  load_commands(inner, *repeat.body);
  Body body{.tasks = std::move(inner.tasks)};
  for (const Buffer& buffer : repeat.body->buffers)
    body.buffers.push_back(binding_of(loader, command, repeat, buffer));

  const bool reverse = repeat.order == Repeat::Order::reverse;
  loader.teamwork.packed_bytes += repeat.rounds * inner.teamwork.packed_bytes;
  if (repeat.is_native) {
    if (!body.tasks.empty())
      fail("internal error: a native loop holds a command that is no kernel");
    const KernelId kernel = loader.kernels.add(native_loop_source(std::move(inner.inline_calls)));
    loader.tasks.push_back(make_native_loop_task(kernel, body.buffers, repeat.rounds, reverse));
  } else if (repeat.order == Repeat::Order::parallel) {
    loader.tasks.push_back(make_parallel_task(std::move(body), static_cast<int>(repeat.rounds)));
  } else {
    loader.tasks.push_back(make_scan_task(std::move(body), repeat.rounds, reverse));
    if (loader.tasks.back()->parts() == 1) return;
    loader.teamwork.barriers += repeat.rounds * (inner.teamwork.barriers + 1);
    if (loader.tasks.back()->parts() < loader.setting.threads) return;
    loader.teamwork.serial_seconds +=
        static_cast<double>(repeat.rounds) * inner.teamwork.serial_seconds;
  }
}

// On one thread: the longer of its arithmetic and its memory traffic.
double estimate_seconds(const Command& command) {
  if (const auto* repeat = std::get_if<Repeat>(&command.operation)) {
    double seconds = 0;
    for (const Command& inner : repeat->body->commands) seconds += estimate_seconds(inner);
    return seconds * static_cast<double>(repeat->rounds);
  }
  constexpr passes::Rates kRates;
  const bool is_loop_nest = std::holds_alternative<lowering::LoopNest>(command.operation);
  const double flops_per_second = is_loop_nest ? kRates.elements : 2 * kRates.multiply_adds;
  return std::max(static_cast<double>(command.flops) / flops_per_second,
                  static_cast<double>(bytes_moved(command)) / kRates.bytes);
}

// A command's work is divided among its tasks by their numbers of parts.
void add_teamwork(Loader& loader, const Command& command, std::size_t first) {
  const Tasks& tasks = loader.tasks;
  Teamwork& teamwork = loader.teamwork;
  const double seconds = estimate_seconds(command);
  teamwork.seconds += seconds;
  int parts = 0;
  int serial_parts = 0;
  for (std::size_t i = first; i < tasks.size(); ++i) {
    parts += tasks[i]->parts();
    if (tasks[i]->parts() < loader.setting.threads) serial_parts += tasks[i]->parts();
    if (loader.setting.threads > 1 && i > 0 && tasks[i]->parts() + tasks[i - 1]->parts() > 2)
      ++teamwork.barriers;
    teamwork.packed_bytes += tasks[i]->packed_bytes();
  }
  if (parts > 0) teamwork.serial_seconds += seconds * serial_parts / parts;
}

// Returns the number of each command's first task.
std::vector<std::size_t> load_commands(Loader& loader, CommandList& list) {
  std::vector<std::size_t> first_tasks;
  for (Command& command : list.commands) {
    const std::size_t first = first_tasks.emplace_back(loader.tasks.size());
    std::visit([&](const auto& operation) { load(loader, command, operation); }, command.operation);
    add_teamwork(loader, command, first);
    if (first < loader.tasks.size() && loader.tasks[first]->parts() > 1)
      command.name += fmt::format(" in {} parts", loader.tasks[first]->parts());
  }
  return first_tasks;
}

}  // namespace

KernelId KernelTable::add(KernelSource source) {
  const auto [entry, is_new] = ids_.try_emplace(source.key, sources_.size());
  if (is_new) sources_.push_back(std::move(source));
  return entry->second;
}

Plan make_plan(CommandList& list, const Target& target, int threads, KernelTable& kernels) {
  Loader loader{CommandBuilder(list), {.threads = threads}, target, kernels};
  std::vector<std::size_t> first_tasks = load_commands(loader, list);
  return {.teamwork = loader.teamwork,
          .tasks = std::move(loader.tasks),
          .first_tasks = std::move(first_tasks),
          .buffers = list.buffers,
          .arena_bytes = list.arena_bytes};
}

}  // namespace gradatim::cpu
