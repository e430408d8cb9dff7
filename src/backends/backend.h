// The seam between the compiler and a device. Planning and reporting need only `spec`, `legalize`
// and `scratch_bytes`, none of which touches the device.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>

#include "base/storage.h"
#include "distributed/communicator.h"
#include "lowering/lowering.h"
#include "lowering/memory_plan.h"
#include "passes/core/device_spec.h"

namespace gradatim::backends {

using Time = std::chrono::steady_clock::time_point;

// Which f32 operands a GPU may round to TF32, so that its tensor cores can multiply them.
struct Tf32 {
  bool products = false;
  bool convolutions = false;
};

// A list of commands, ready to run. Any thread may run it.
class Program {
 public:
  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;

  // Inputs and outputs are dense. An input that is stored to overlaps no other, and no other input
  // is written. The workspace has room for the arena and the scratch, and need not be kept between
  // runs. It and the resident tensors are in the back end's memory; on a GPU the rest may also be
  // on the host, and such an output may be an input too. A failed check or index throws an Error
  // with its code, and no input has then changed. Unless `times` is empty, it gets the start of
  // each command, and then the end of the last.
  virtual void run(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
                   const Storage& workspace, std::span<Time> times) const = 0;
};

struct Loaded {
  // Null on a device that is only planned for.
  std::unique_ptr<Program> program;
  std::int64_t scratch_bytes = 0;
  // Distinct generated kernels, and how many of them were in no cache.
  int kernels = 0;
  int kernels_compiled = 0;
  // Of one run on a GPU.
  std::int64_t launches = 0;
  // Of one run on a CPU, as in `Report`.
  std::int64_t barriers = 0;
  double serial_share = 0;
  std::int64_t packed_bytes = 0;
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual const passes::DeviceSpec& spec() const = 0;
  // Whether bf16 products are quicker than f32 ones.
  virtual bool has_native_bf16() const = 0;
  // Whether commands that share no memory may run at the same time.
  virtual bool overlaps_commands() const { return false; }

  // Rewrites commands into the forms that the device's kernels take, with the copies and the
  // scratch that those need. The other members take such a list, once its memory is planned.
  virtual void legalize(lowering::CommandList& list) const = 0;
  // The workspace that a run needs beyond the arena.
  virtual std::int64_t scratch_bytes(lowering::CommandList& list) const = 0;
  // Compiles the kernels, and adds to each command's name how it will run.
  virtual Loaded load(lowering::CommandList& list) const = 0;
  // The generated kernels as PTX. Throws on any other device than an NVIDIA GPU.
  virtual std::string ptx(lowering::CommandList& list) const = 0;
};

struct Commands {
  lowering::CommandList list;
  lowering::LiveBytes live;
};

// Lowers a fused graph, legalizes it and plans its memory. The alignment is the back end's.
Commands commands_for(const Backend& backend, const ir::Graph& fused,
                      lowering::LoweringOptions options = {});

// The CPU's programs run on `threads` threads, and a GPU's are compiled on so many. The
// communicator is null for one rank. The device need not be there.
std::unique_ptr<Backend> backend_for(Device device, int threads,
                                     distributed::CommunicatorPtr communicator = nullptr,
                                     Tf32 tf32 = {});

// Null for the CPU. Throws, with the remedy, if the device cannot be used.
DeviceMemory* memory_of(Device device);

// Throws, with the remedy, unless the GPU and all the libraries that a program may need can be
// used.
void require_gpu(Device gpu);

// While `work` runs, the GPU's queue is `stream`, a CUstream of the caller's. It stays one queue:
// the stream first waits for earlier work, and later work waits for the stream.
void run_on_stream(Device gpu, void* stream, const std::function<void()>& work);

}  // namespace gradatim::backends
