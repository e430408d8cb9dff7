// A finished program: a list of tasks over memory whose every address was planned.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/runtime/team.h"
#include "distributed/communicator.h"

namespace gradatim::cpu {

// How well one run of some tasks keeps its threads busy. docs/threads.md defines the terms.
struct Teamwork {
  std::int64_t barriers = 0;
  // Estimated, for one thread.
  double seconds = 0;
  double serial_seconds = 0;
  std::int64_t packed_bytes = 0;

  double serial_share() const { return seconds > 0 ? serial_seconds / seconds : 0; }
};

struct Plan {
  Teamwork teamwork;
  Tasks tasks;
  // The number of the first task of each command.
  std::vector<std::size_t> first_tasks;
  std::vector<lowering::Buffer> buffers;
  std::vector<void*> kernels;
  std::int64_t arena_bytes = 0;
  // Null for one rank.
  distributed::CommunicatorPtr communicator;
};

class Program final : public backends::Program {
 public:
  Program(Plan plan, int threads);

  // For all threads together.
  std::int64_t scratch_bytes() const { return scratch_per_thread_ * threads_; }

  // Safe to call inside an OpenMP region: the results do not depend on how many threads OpenMP
  // grants.
  void run(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
           const Storage& workspace, std::span<Time> times) const override;

 private:
  Plan plan_;
  std::int64_t scratch_per_thread_ = 0;
  int threads_ = 1;
};

}  // namespace gradatim::cpu
