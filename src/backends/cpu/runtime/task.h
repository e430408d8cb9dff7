// One call in a program: a kernel, a matrix product, attention.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "distributed/communicator.h"
#include "lowering/address.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

using lowering::Address;
using lowering::Loop;
using lowering::Loops;

// A kernel's number within its program.
using KernelId = int;

class Failure;

// What one thread knows during one run.
struct Frame {
  std::span<std::byte* const> buffers;
  std::span<void* const> kernels;
  std::byte* scratch;
  // The first is null in a program for one rank.
  distributed::Communicator* communicator = nullptr;
  Failure* failure = nullptr;

  std::byte* at(const Address& address) const { return buffers[address.buffer] + address.offset; }

  // The same as a number, which is how kernels take it.
  std::intptr_t number(const Address& address) const {
    return address.buffer == Address::kNoBuffer ? address.offset
                                                : reinterpret_cast<std::intptr_t>(at(address));
  }

  template <class Function>
  Function* kernel(KernelId id) const {
    return reinterpret_cast<Function*>(kernels[id]);
  }
};

class Team;

// Work that was cut into parts when it was planned. Parts write disjoint memory, so the result is
// the same whichever threads run them, and in whatever order. A task may run beside those of other
// commands, so it touches only its command's views and scratch, and the scratch of its thread.
class Task {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  virtual int parts() const = 0;
  // The working space that a part needs.
  virtual std::int64_t scratch_bytes() const { return 0; }
  // What all the parts together write in packing the operands of products. Only for reports.
  virtual std::int64_t packed_bytes() const { return 0; }
  // Of a task that only adds up what another of its command left: the bytes of the terms. They are
  // the measure of its work, and the command's own work is that of the other.
  virtual std::int64_t summed_bytes() const { return 0; }
  // Whether other ranks wait for it.
  virtual bool is_collective() const { return false; }
  virtual void run(const Frame& frame, int part) const = 0;
  // If it needs the team, every thread calls `run_with` instead, and `parts` says how many help.
  virtual bool needs_team() const { return false; }
  virtual void run_with(Team& /*team*/, const Frame& /*frame*/) const {}

  void run_alone(const Frame& frame) const {
    for (int part = 0, count = parts(); part < count; ++part) run(frame, part);
  }
};

using Tasks = std::vector<std::unique_ptr<Task>>;

// The most that any of some tasks needs.
struct Demands {
  int parts = 1;
  std::int64_t scratch_bytes = 0;
  bool is_collective = false;

  static Demands of(const Tasks& tasks);
};

struct Range {
  std::int64_t begin;
  std::int64_t end;

  std::int64_t size() const { return end - begin; }
};

// One of `parts` near-equal shares of 0, ..., count - 1, which starts at a multiple of `grain`.
Range share(std::int64_t count, int parts, int part, std::int64_t grain = 1);

// How many threads are worth a part each, for work that has `units` indivisible pieces and costs as
// much as copying `elements`.
int count_parts(std::int64_t elements, std::int64_t units, int threads);

// The same for work that costs nothing to cut. If it is large, each thread gets several parts, so
// that one that is late can leave some to the others.
int count_fine_parts(std::int64_t elements, std::int64_t units, int threads);

}  // namespace gradatim::cpu
