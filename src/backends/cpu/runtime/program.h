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

namespace gradatim::runtime {

// Where a buffer lies.
struct Place {
  enum class Space : std::uint8_t { input, output, arena, constant };

  Space space;
  // The number of an input or output; otherwise an offset in bytes.
  std::int64_t at = 0;
};

struct Plan {
  Tasks tasks;
  std::vector<Place> buffers;
  std::vector<void*> kernels;
  // One element in each.
  std::vector<std::uint64_t> constants;
  std::int64_t arena_bytes = 0;
  // Null for one rank.
  distributed::CommunicatorPtr communicator;
};

class Program {
 public:
  explicit Program(Plan plan, int threads);

  std::int64_t arena_bytes() const { return plan_.arena_bytes; }
  // For all threads together.
  std::int64_t scratch_bytes() const { return scratch_per_thread_ * threads_; }
  std::int64_t workspace_bytes() const { return arena_bytes() + scratch_bytes(); }

  // Inputs and outputs are dense. An input that is stored to overlaps no other, and nothing else
  // is written. The workspace is aligned to kAlignment, and need not be kept between runs. A
  // failed check or index throws an Error before any input changes. Safe to call from several
  // threads and inside an OpenMP region; the results do not depend on how many threads OpenMP
  // grants. Unless `times` is empty, it gets the start of each task, and then the end of the last.
  void run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
           std::byte* workspace, std::span<Time> times = {}) const;

 private:
  Plan plan_;
  std::int64_t scratch_per_thread_ = 0;
  int threads_ = 1;
};

}  // namespace gradatim::runtime
