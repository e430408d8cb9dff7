#include "lowering/program_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "base/storage.h"
#include "ir/interpreter.h"

namespace gradatim::codegen {

using runtime::Address;
using Space = runtime::Place::Space;

View ProgramBuilder::add_buffer(runtime::Place place, const ir::Type& type) {
  plan_.buffers.push_back(place);
  buffer_bytes_.push_back(type.bytes());
  return View::dense({static_cast<int>(plan_.buffers.size()) - 1}, type);
}

View ProgramBuilder::input(int index, const ir::Type& type) {
  return add_buffer({Space::input, index}, type);
}

View ProgramBuilder::output(int index, const ir::Type& type) {
  return add_buffer({Space::output, index}, type);
}

View ProgramBuilder::temporary(const ir::Type& type) { return add_buffer({Space::arena}, type); }

View ProgramBuilder::constant(const ir::Type& type, const ir::Attribute& value) {
  ir::Array element = ir::Array::of({type.dtype, {}});
  if (const double* real = std::get_if<double>(&value)) {
    element.set_real(0, *real);
  } else {
    element.set_integer(0, std::get<std::int64_t>(value));
  }
  std::uint64_t bits = 0;
  std::memcpy(&bits, element.bytes.data(), element.bytes.size());
  const auto [entry, is_new] = constant_buffers_.try_emplace(bits);
  if (is_new && outer_ != nullptr) {
    entry->second = bind(outer_->constant(element.type, value)).address.buffer;
  } else if (is_new) {
    const auto offset = static_cast<std::int64_t>(plan_.constants.size() * sizeof(bits));
    entry->second = add_buffer({Space::constant, offset}, element.type).address.buffer;
    plan_.constants.push_back(bits);
  }
  return {{entry->second}, type, Strides(type.rank())};
}

bool ProgramBuilder::is_whole_temporary(const View& view) const {
  const int buffer = view.address.buffer;
  return plan_.buffers[buffer].space == Space::arena &&
         view.type.bytes() == buffer_bytes_[buffer] && view.is_dense();
}

runtime::KernelId ProgramBuilder::add_kernel(KernelSource source) {
  const auto [entry, is_new] = kernel_ids_.try_emplace(source.key, kernels_.size());
  if (is_new) kernels_.push_back(std::move(source));
  return entry->second;
}

ProgramBuilder::Entry& ProgramBuilder::add_entry(Work work, std::string_view name,
                                                 std::span<const View> touched,
                                                 std::int64_t flops) {
  ++calls_[static_cast<int>(work)];
  Entry& entry = entries_.emplace_back(Entry{std::string(name), {}, origin_, flops});
  for (const View& view : touched) {
    if (view.address.buffer != Address::kNoBuffer) entry.touched.push_back(view);
  }
  return entry;
}

void ProgramBuilder::add_task(std::unique_ptr<runtime::Task> task, Work work, std::string_view name,
                              std::span<const View> touched, std::int64_t flops) {
  if (inlines_) fail("internal error: {} cannot be part of a native loop", name);
  add_entry(work, name, touched, flops).parts = task->parts();
  plan_.tasks.push_back(std::move(task));
}

void ProgramBuilder::add_inline(std::vector<InlineCall> calls, Work work, std::string_view name,
                                std::span<const View> touched, std::int64_t flops) {
  add_entry(work, name, touched, flops);
  std::ranges::move(calls, std::back_inserter(inline_calls_));
}

Footprint ProgramBuilder::place_temporaries() {
  std::map<int, Lifetime> used;
  for (int task = 0; task < std::ssize(entries_); ++task) {
    for (const View& view : entries_[task].touched) {
      const int buffer = view.address.buffer;
      if (plan_.buffers[buffer].space != Space::arena) continue;
      used.try_emplace(buffer, Lifetime{buffer_bytes_[buffer], task}).first->second.last = task;
    }
  }
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(used.size());
  for (const auto& [buffer, lifetime] : used) lifetimes.push_back(lifetime);
  const Arena arena = plan_arena(lifetimes);
  auto offset = arena.offsets.begin();
  for (const auto& [buffer, lifetime] : used) plan_.buffers[buffer].at = *offset++;
  plan_.arena_bytes = arena.bytes;

  const runtime::Demands demands = runtime::Demands::of(plan_.tasks);
  Footprint footprint{arena.bytes, demands.scratch_bytes * std::min(demands.parts, threads_)};
  for (const auto& [bytes, first, last] : lifetimes) {
    std::vector<std::int64_t>& changes = footprint.live_bytes_by_task[entries_[first].origin.phase];
    changes.resize(entries_.size());
    changes[first] += round_up(bytes, kAlignment);
    if (last + 1 < std::ssize(changes)) changes[last + 1] -= round_up(bytes, kAlignment);
  }
  for (auto& [phase, live] : footprint.live_bytes_by_task) {
    std::partial_sum(live.begin(), live.end(), live.begin());
    if (live[arena.fullest] > 0) footprint.live_bytes[phase] = live[arena.fullest];
  }
  return footprint;
}

std::string ProgramBuilder::describe() const {
  std::string text;
  const auto out = std::back_inserter(text);
  for (std::size_t task = 0; task < entries_.size(); ++task) {
    const Entry& entry = entries_[task];
    fmt::format_to(out, "{}: {}", task, entry.name);
    if (entry.parts > 1) fmt::format_to(out, " in {} parts", entry.parts);
    fmt::format_to(out, ", {}\n", ir::describe(entry.origin));
    for (const auto line : std::views::split(entry.body, '\n')) {
      if (!line.empty())
        fmt::format_to(out, "  | {}\n", std::string_view(line.data(), line.size()));
    }
    // The buffers of a body move from round to round.
    if (outer_ != nullptr) continue;
    for (const View& view : entry.touched) {
      const auto [space, at] = plan_.buffers[view.address.buffer];
      if (space == Space::constant) continue;
      const std::string type = to_string(view.type);
      if (space == Space::arena) {
        fmt::format_to(out, "    {} at arena + {}\n", type, at + view.address.offset);
      } else {
        fmt::format_to(out, "    {} at {} {} + {}\n", type,
                       space == Space::input ? "input" : "output", at, view.address.offset);
      }
    }
  }
  return text;
}

std::vector<TaskSummary> ProgramBuilder::summarize() const {
  std::vector<TaskSummary> tasks;
  tasks.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    std::int64_t bytes = 0;
    for (const View& view : entry.touched) bytes += view.distinct_bytes();
    tasks.push_back({entry.name, entry.origin, entry.flops, bytes});
  }
  return tasks;
}

Generated ProgramBuilder::finish() && {
  Footprint footprint = place_temporaries();
  std::string text = describe();
  LoadedKernels loaded = load_kernels(kernels_, threads_);
  plan_.kernels = std::move(loaded.addresses);
  const auto [kernel_calls, matmul_calls, other_calls] = calls_;
  return {.program = runtime::Program(std::move(plan_), threads_),
          .footprint = std::move(footprint),
          .tasks = summarize(),
          .plan = std::move(text),
          .kernel_calls = kernel_calls,
          .matmul_calls = matmul_calls,
          .calls = kernel_calls + matmul_calls + other_calls,
          .kernels = loaded.distinct,
          .kernels_compiled = loaded.compiled};
}

}  // namespace gradatim::codegen
