// The members of ProgramBuilder that join the body of a loop to the program around it.
#include <fmt/format.h>

#include "lowering/program_builder.h"

namespace gradatim::codegen {

using Space = runtime::Place::Space;

View ProgramBuilder::bind(const View& outer, std::int64_t step) {
  View view = input(static_cast<int>(bindings_.size()), outer.type);
  view.strides = outer.strides;
  bindings_.push_back({outer.address, step});
  touched_outside_.push_back(outer);
  return view;
}

View ProgramBuilder::bind(std::span<const View> rounds) {
  View view = bind(rounds.front());
  for (const View& round : rounds) bindings_.back().listed.push_back(round.address);
  touched_outside_.insert(touched_outside_.end(), rounds.begin() + 1, rounds.end());
  return view;
}

// The body's arena is one temporary of the outer program, with a copy for each round that may run
// at the same time.
std::vector<runtime::Binding> ProgramBuilder::close_body(int copies) {
  const std::int64_t bytes = place_temporaries().arena_bytes;
  const View arena =
      touched_outside_.emplace_back(outer_->temporary({DType::u8, {copies * bytes}}));
  std::vector<runtime::Binding> buffers;
  for (const auto& [space, at] : plan_.buffers) {
    buffers.push_back(space == Space::arena
                          ? runtime::Binding{{arena.address.buffer, at}, copies > 1 ? bytes : 0}
                          : bindings_[at]);
  }
  return buffers;
}

runtime::Body ProgramBuilder::take_body(int copies) {
  runtime::Body body{.buffers = close_body(copies),
                     .first_kernel = static_cast<int>(outer_->kernels_.size())};
  body.tasks = std::move(plan_.tasks);
  std::ranges::move(kernels_, std::back_inserter(outer_->kernels_));
  return body;
}

void ProgramBuilder::add_to_outer(std::unique_ptr<runtime::Task> task, const std::string& name,
                                  std::int64_t rounds) {
  std::int64_t flops = 0;
  for (const Entry& entry : entries_) flops += entry.flops * rounds;
  outer_->add_task(std::move(task), Work::other, name, touched_outside_, flops);
  outer_->entries_.back().body = describe();
  for (std::size_t i = 0; i < calls_.size(); ++i) outer_->calls_[i] += calls_[i];
}

void ProgramBuilder::finish_scan(std::int64_t length, bool reverse) && {
  if (!inlines_) {
    return add_to_outer(make_scan_task(take_body(1), length, reverse),
                        fmt::format("scan of {} steps", length), length);
  }
  const runtime::KernelId kernel = outer_->add_kernel(native_loop_source(std::move(inline_calls_)));
  add_to_outer(make_native_loop_task(kernel, close_body(1), length, reverse),
               fmt::format("native loop of {} steps", length), length);
}

void ProgramBuilder::finish_parallel(int parts) && {
  add_to_outer(make_parallel_task(take_body(parts), parts), "scan by rows", parts);
}

}  // namespace gradatim::codegen
