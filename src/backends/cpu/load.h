// From legal commands to the tasks of a program. Each kind of command has a file, which holds both
// the rule that makes it legal and the task that relies on that rule.
#pragma once

#include <map>

#include "backends/cpu/codegen/native_loop.h"
#include "backends/cpu/codegen/target.h"
#include "backends/cpu/legalize.h"
#include "backends/cpu/runtime/kernel_task.h"
#include "backends/cpu/runtime/microkernel.h"
#include "backends/cpu/runtime/program.h"
#include "backends/cpu/scheduler.h"

namespace gradatim::cpu {

using lowering::Command;
using lowering::CommandBuilder;
using lowering::View;

// The distinct kernels of a program, its bodies included.
class KernelTable {
 public:
  KernelId add(KernelSource source);
  const std::vector<KernelSource>& sources() const { return sources_; }
  // Made on first use.
  MicrokernelPtr bf16_microkernel;

 private:
  std::vector<KernelSource> sources_;
  std::map<Hash, KernelId> ids_;
};

struct AssessedPlan {
  Plan plan;
  Teamwork teamwork;
};

// All of a plan but the kernels' addresses and the communicator. Compiles nothing.
AssessedPlan make_plan(lowering::CommandList& list, const Target& target, int threads,
                       KernelTable& kernels);

// What the commands of one list are loaded into.
struct Loader {
  // Only for adding constants.
  CommandBuilder buffers;
  Setting setting;
  const Target& target;
  KernelTable& kernels;
  Tasks tasks;
  // In place of tasks, in a native loop.
  std::vector<InlineCall> inline_calls;
};

void legalize_loop_nest(CommandBuilder& out, Command command, const Setting& setting);
void legalize_matmul(CommandBuilder& out, Command command, const Setting& setting);
void legalize_attention(CommandBuilder& out, Command command, const Setting& setting);
void legalize_convolution(CommandBuilder& out, Command command, const Setting& setting);
void legalize_scatter_add(CommandBuilder& out, Command command, const Setting& setting);
void legalize_cumsum(CommandBuilder& out, Command command, const Setting& setting);
void legalize_sort(CommandBuilder& out, Command command, const Setting& setting);

void load(Loader& loader, Command& command, const lowering::LoopNest& nest);
void load(Loader& loader, Command& command, const lowering::Matmul& matmul);
void load(Loader& loader, Command& command, const lowering::Pack& pack);
void load(Loader& loader, Command& command, const lowering::GroupedMatmul& matmul);
void load(Loader& loader, Command& command, const lowering::Attention& attention);
void load(Loader& loader, Command& command, const lowering::Convolution& convolution);
void load(Loader& loader, Command& command, const lowering::Resample& resample);
void load(Loader& loader, Command& command, const lowering::Gather& gather);
void load(Loader& loader, Command& command, const lowering::ScatterAdd& scatter);
void load(Loader& loader, Command& command, const lowering::Cumsum& cumsum);
void load(Loader& loader, Command& command, const lowering::Sort& sort);

// Chooses the two loops of a nest's kernel, with the vectors along memory.
KernelCall choose_loops(const lowering::LoopNest& nest);

}  // namespace gradatim::cpu
