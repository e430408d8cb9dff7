// Collects a program's buffers, kernels and tasks.
#pragma once

#include <map>

#include "codegen/arena.h"
#include "codegen/generate.h"
#include "codegen/jit.h"
#include "codegen/view.h"

namespace gradatim::codegen {

class ProgramBuilder {
 public:
  enum class Work : std::uint8_t { kernel, matmul, other };

  ProgramBuilder(const Target& target, int threads) : target_(target), threads_(threads) {}

  const Target& target() const { return target_; }
  int threads() const { return threads_; }

  // Each makes a buffer, and returns a dense view of it.
  View input(int index, const ir::Type& type);
  View output(int index, const ir::Type& type);
  View temporary(const ir::Type& type);
  // One element, seen through strides of 0.
  View constant(const ir::Type& type, const ir::Attribute& value);

  // Whether `view` is the whole of a temporary buffer.
  bool is_whole_temporary(const View& view) const;

  runtime::KernelId add_kernel(KernelSource source);
  const std::vector<KernelSource>& kernels() const { return kernels_; }

  // Tasks added from now on are listed under this origin.
  void set_origin(const ir::Origin& origin) { origin_ = origin; }
  // `touched` keeps the buffers that the task reads or writes alive while it runs.
  void add_task(std::unique_ptr<runtime::Task> task, Work work, std::string_view name,
                std::span<const View> touched, std::int64_t flops = 0);

  // Plans the arena and compiles the kernels.
  Generated finish() &&;

 private:
  struct Entry {
    Work work;
    std::string name;
    std::vector<View> touched;
    ir::Origin origin;
    std::int64_t flops;
  };

  View add_buffer(runtime::Place place, const ir::Type& type);
  void place_temporaries();
  std::string describe() const;
  std::vector<TaskSummary> summarize() const;

  const Target& target_;
  int threads_;
  runtime::Plan plan_;
  std::vector<std::int64_t> buffer_bytes_;
  std::map<std::uint64_t, int> constant_buffers_;
  std::vector<KernelSource> kernels_;
  std::map<Hash, runtime::KernelId> kernel_ids_;
  std::vector<Entry> entries_;
  ir::Origin origin_;
};

}  // namespace gradatim::codegen
