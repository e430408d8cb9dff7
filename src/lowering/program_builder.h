// Collects a program's buffers, kernels and tasks.
#pragma once

#include <array>
#include <map>

#include "backends/cpu/codegen/generate.h"
#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/codegen/native_loop.h"
#include "backends/cpu/runtime/loop_tasks.h"
#include "lowering/arena.h"
#include "lowering/view.h"

namespace gradatim::codegen {

class ProgramBuilder {
 public:
  enum class Work : std::uint8_t { kernel, matmul, other };

  ProgramBuilder(const Target& target, int threads, distributed::CommunicatorPtr communicator)
      : target_(target), threads_(threads), plan_{.communicator = std::move(communicator)} {}
  // For the body of a loop in `outer`. If it `inlines`, it takes inline calls in place of tasks.
  ProgramBuilder(ProgramBuilder& outer, int threads, bool inlines)
      : target_(outer.target_),
        threads_(threads),
        outer_(&outer),
        inlines_(inlines),
        plan_{.communicator = outer.plan_.communicator} {}

  const Target& target() const { return target_; }
  int threads() const { return threads_; }
  bool has_ranks() const { return plan_.communicator != nullptr; }
  int rank() const { return has_ranks() ? plan_.communicator->rank() : 0; }
  bool is_body() const { return outer_ != nullptr; }
  bool inlines() const { return inlines_; }

  // Each makes a buffer, and returns a dense view of it.
  View input(int index, const ir::Type& type);
  View output(int index, const ir::Type& type);
  View temporary(const ir::Type& type);
  // One element, seen through strides of 0.
  View constant(const ir::Type& type, const ir::Attribute& value);

  // In a body: a view of the outer program, which moves by `step` bytes in each round. Or one view
  // for each round, all with the same strides.
  View bind(const View& outer, std::int64_t step = 0);
  View bind(std::span<const View> rounds);
  // Whether `view` is the whole of a temporary buffer.
  bool is_whole_temporary(const View& view) const;

  runtime::KernelId add_kernel(KernelSource source);
  const std::vector<KernelSource>& kernels() const { return kernels_; }

  // Tasks added from now on are listed under this origin.
  void set_origin(const ir::Origin& origin) { origin_ = origin; }
  // `touched` keeps the buffers that the task reads or writes alive while it runs.
  void add_task(std::unique_ptr<runtime::Task> task, Work work, std::string_view name,
                std::span<const View> touched, std::int64_t flops = 0);

  void add_inline(std::vector<InlineCall> calls, Work work, std::string_view name,
                  std::span<const View> touched, std::int64_t flops);

  // These end a body, and add the task that goes round it to the outer program.
  void finish_scan(std::int64_t length, bool reverse) &&;
  void finish_parallel(int parts) &&;

  // Plans the arena.
  Footprint place_temporaries();
  // Plans the arena and compiles the kernels.
  Generated finish() &&;

 private:
  struct Entry {
    std::string name;
    std::vector<View> touched;
    ir::Origin origin;
    std::int64_t flops;
    int parts = 1;
    // Of a loop: the lines that describe its body.
    std::string body;
  };

  View add_buffer(runtime::Place place, const ir::Type& type);
  Entry& add_entry(Work work, std::string_view name, std::span<const View> touched,
                   std::int64_t flops);
  std::vector<runtime::Binding> close_body(int copies);
  runtime::Body take_body(int copies);
  void add_to_outer(std::unique_ptr<runtime::Task> task, const std::string& name,
                    std::int64_t rounds);
  std::string describe() const;
  std::vector<TaskSummary> summarize() const;

  const Target& target_;
  int threads_;
  ProgramBuilder* outer_ = nullptr;
  bool inlines_ = false;
  // Of a body, whose inputs are numbered by these.
  std::vector<runtime::Binding> bindings_;
  std::vector<View> touched_outside_;
  std::vector<InlineCall> inline_calls_;
  // Those of bodies too, by kind.
  std::array<int, 3> calls_{};
  runtime::Plan plan_;
  std::vector<std::int64_t> buffer_bytes_;
  std::map<std::uint64_t, int> constant_buffers_;
  std::vector<KernelSource> kernels_;
  std::map<Hash, runtime::KernelId> kernel_ids_;
  std::vector<Entry> entries_;
  ir::Origin origin_;
};

}  // namespace gradatim::codegen
