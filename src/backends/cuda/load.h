// From legal commands to the launches of a program. It touches no GPU.
#pragma once

#include <map>

#include "backends/cuda/codegen/kernels.h"
#include "backends/cuda/runtime/cublas.h"
#include "backends/cuda/runtime/cudnn.h"
#include "backends/cuda/runtime/program.h"

namespace gradatim::cuda {

using lowering::Command;
using lowering::View;

// What must be done on a GPU before a plan can run there. Nothing is listed twice.
struct Needs {
  // Decides which algorithms the libraries may choose.
  backends::Tf32 tf32;
  // In the order of Plan::functions.
  std::vector<GpuKernel> kernels;
  // Those of the libraries, which may run on any threads.
  std::vector<std::function<void(Context&)>> preparations;

  std::map<Hash, int> kernel_numbers;
  std::map<ProductShape, std::shared_ptr<Product>> products;
  std::map<cudnn::Description, std::shared_ptr<CudnnOperation>> cudnn_operations;
};

// All of a plan but its functions. Adds to each command's name what it launches.
Plan make_plan(lowering::CommandList& list, Needs& needs);

// What the commands of one list are loaded into.
struct Loader {
  // Whether the command stores state, in a program that can fail.
  bool is_predicated(const Command& command) const;
  // The argument that makes a kernel report this error.
  Address add_failure(std::function<Error(std::int64_t index)> error) const;
  void launch(Command& command, GpuKernel kernel, std::vector<Address> arguments, int batch = 1);

  const lowering::CommandList& list;
  bool may_fail;
  const WorkspaceLayout& layout;
  Needs& needs;
  Outcomes& outcomes;
  Launches launches;
  // Within a scan's kernel: takes each kernel that would have been launched.
  std::function<void(GpuKernel, std::vector<Address> arguments)> inline_kernel;
};

// Returns Plan::first_launches.
std::vector<std::size_t> load_commands(Loader& loader, std::span<Command> commands);

void load(Loader& loader, Command& command, const lowering::Matmul& matmul);
void load(Loader& loader, Command& command, const lowering::Attention& attention);
void load(Loader& loader, Command& command, const lowering::Convolution& convolution);
void load(Loader& loader, Command& command, const lowering::Gather& gather);
void load(Loader& loader, Command& command, const lowering::ScatterAdd& scatter);
void load(Loader& loader, Command& command, const lowering::Cumsum& cumsum);
void load(Loader& loader, Command& command, const lowering::Sort& sort);
void load(Loader& loader, Command& command, const lowering::Collective& collective);
void load(Loader& loader, Command& command, const lowering::Repeat& repeat);

}  // namespace gradatim::cuda
