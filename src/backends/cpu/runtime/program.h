// A finished program: a list of tasks over memory whose every address was planned.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/runtime/schedule.h"
#include "distributed/communicator.h"

namespace gradatim::cpu {

struct Plan {
  // For all threads together.
  std::int64_t scratch_bytes() const {
    return Demands::of(schedule.tasks).scratch_bytes * schedule.threads;
  }

  Schedule schedule;
  // The number of the first task of each command, and then the number of tasks.
  std::vector<std::size_t> first_tasks;
  std::vector<lowering::Buffer> buffers;
  std::vector<void*> kernels;
  std::int64_t arena_bytes = 0;
  // Null for one rank.
  distributed::CommunicatorPtr communicator;
};

class Program final : public backends::Program {
 public:
  explicit Program(Plan plan);

  // Safe to call inside an OpenMP region: the results do not depend on how many threads OpenMP
  // grants. Commands overlap, so `times` lays their shares of the run end to end.
  void run(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
           const Storage& workspace, std::span<backends::Time> times) const override;

 private:
  Plan plan_;
  std::int64_t scratch_per_thread_;
};

}  // namespace gradatim::cpu
