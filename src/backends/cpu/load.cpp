#include "backends/cpu/load.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/runtime/exchange_tasks.h"
#include "backends/cpu/runtime/loop_tasks.h"
#include "backends/cpu/runtime/observe_tasks.h"
#include "base/error.h"
#include "lowering/dependencies.h"
#include "lowering/describe.h"

namespace gradatim::cpu {
namespace {

using lowering::Buffer;
using lowering::Collective;
using lowering::CommandList;
using lowering::Repeat;

constexpr passes::Rates kRates;

AssessedPlan load_list(Loader& loader, CommandList& list);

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

// On one thread: the longer of its arithmetic and its memory traffic.
double estimate_seconds(const Command& command) {
  if (const auto* repeat = std::get_if<Repeat>(&command.operation)) {
    double seconds = 0;
    for (const Command& inner : repeat->body->commands) seconds += estimate_seconds(inner);
    return seconds * static_cast<double>(repeat->rounds);
  }
  constexpr double kCallSeconds = 50e-9;
  const bool is_loop_nest = std::holds_alternative<lowering::LoopNest>(command.operation);
  const double flops_per_second = is_loop_nest ? kRates.elements : 2 * kRates.multiply_adds;
  return std::max({static_cast<double>(command.flops) / flops_per_second,
                   static_cast<double>(bytes_moved(command)) / kRates.bytes, kCallSeconds});
}

// Adds one task, and returns its work.
Teamwork load_repeat(Loader& loader, const Command& command, const Repeat& repeat) {
  Loader inner{CommandBuilder(*repeat.body), loader.setting.inside(repeat), loader.target,
               loader.kernels};
  auto [plan, round] = load_list(inner, *repeat.body);
  Body body{.schedule = std::move(plan.schedule)};
  for (const Buffer& buffer : repeat.body->buffers)
    body.buffers.push_back(binding_of(loader, command, repeat, buffer));

  const bool reverse = repeat.order == Repeat::Order::reverse;
  if (repeat.is_native) {
    if (!body.schedule.tasks.empty())
      fail("internal error: a native loop holds a command that is no kernel");
    const KernelId kernel = loader.kernels.add(native_loop_source(std::move(inner.inline_calls)));
    loader.tasks.push_back(make_native_loop_task(kernel, body.buffers, repeat.rounds, reverse));
    return {.seconds = estimate_seconds(command)};
  }
  if (repeat.order == Repeat::Order::parallel) {
    loader.tasks.push_back(make_parallel_task(std::move(body), static_cast<int>(repeat.rounds)));
  } else {
    // Each step waits for the one before.
    if (body.schedule.threads > 1) ++round.barriers;
    loader.tasks.push_back(make_scan_task(std::move(body), repeat.rounds, reverse));
  }
  Teamwork all_rounds;
  all_rounds.add(round, repeat.rounds);
  return all_rounds;
}

// Adds the command's tasks, and the work of each.
void load_command(Loader& loader, Command& command, std::vector<Teamwork>& work) {
  std::visit(
      [&]<class Operation>(const Operation& operation) {
        if constexpr (std::is_same_v<Operation, Repeat>) {
          work.push_back(load_repeat(loader, command, operation));
        } else {
          load(loader, command, operation);
        }
      },
      command.operation);
  const std::span tasks = std::span(loader.tasks).subspan(work.size());
  const auto sharers =
      std::ranges::count_if(tasks, [](const auto& task) { return task->summed_bytes() == 0; });
  for (const std::unique_ptr<Task>& task : tasks) {
    const auto summed = static_cast<double>(task->summed_bytes());
    work.push_back({.seconds = summed > 0
                                   ? summed / kRates.bytes
                                   : estimate_seconds(command) / static_cast<double>(sharers),
                    .packed_bytes = task->packed_bytes()});
  }
}

// The tasks of one command follow one another, so the number of its last stands for it.
void add_predecessors(TaskGraph& graph, const CommandList& list,
                      std::span<const std::size_t> first_tasks) {
  lowering::Dependencies dependencies(list);
  for (std::size_t i = 0; i < list.commands.size(); ++i) {
    const auto first = static_cast<int>(first_tasks[i]);
    const auto end = static_cast<int>(first_tasks[i + 1]);
    for (int task = first; task < end; ++task) {
      if (task == first) {
        std::ranges::copy(dependencies.add(list.commands[i], end - 1),
                          std::back_inserter(graph.predecessors));
      } else {
        graph.predecessors.push_back(task - 1);
      }
      graph.list_starts.push_back(static_cast<int>(graph.predecessors.size()));
    }
  }
}

// Of the plan, it fills in only the schedule and the commands' first tasks.
AssessedPlan load_list(Loader& loader, CommandList& list) {
  Plan plan;
  TaskGraph graph;
  for (Command& command : list.commands) {
    const std::size_t first = plan.first_tasks.emplace_back(loader.tasks.size());
    load_command(loader, command, graph.work);
    if (first < loader.tasks.size() && loader.tasks[first]->parts() > 1)
      command.name += fmt::format(" in {} parts", loader.tasks[first]->parts());
  }
  plan.first_tasks.push_back(loader.tasks.size());

  const int threads = count_useful_threads(loader.tasks, graph.work, loader.setting.threads);
  if (threads > 1) add_predecessors(graph, list, plan.first_tasks);
  plan.schedule = make_schedule(std::move(loader.tasks), graph, threads);
  const Teamwork teamwork = assess(plan.schedule, graph.work, loader.setting.threads);
  return {std::move(plan), teamwork};
}

}  // namespace

KernelId KernelTable::add(KernelSource source) {
  const auto [entry, is_new] = ids_.try_emplace(source.key, sources_.size());
  if (is_new) sources_.push_back(std::move(source));
  return entry->second;
}

AssessedPlan make_plan(CommandList& list, const Target& target, int threads, KernelTable& kernels) {
  Loader loader{CommandBuilder(list), {.threads = threads}, target, kernels};
  AssessedPlan assessed = load_list(loader, list);
  assessed.plan.buffers = list.buffers;
  assessed.plan.arena_bytes = list.arena_bytes;
  return assessed;
}

}  // namespace gradatim::cpu
