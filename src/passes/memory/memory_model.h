#pragma once

#include "passes/core/device_spec.h"
#include "passes/memory/recompute.h"

namespace gradatim::passes {

// Estimates the memory and time of a graph for one choice of saved values after another, without
// rewriting, fusing or lowering it.
class MemoryModel {
 public:
  struct Estimate {
    // Of intermediate values.
    std::int64_t peak_bytes = 0;
    // The position of the op at which they peak.
    int peak_position = 0;
    double seconds = 0;
  };

  MemoryModel(const ir::Graph& graph, const DeviceSpec& device);

  Estimate estimate(const Saved& saved);
  // By the latest estimate: what is live while the op at this position runs, at the most.
  std::int64_t bytes_at(int position) const { return levels_[position]; }

  std::int64_t bytes(ir::Value value) const { return bytes_[value]; }
  // The time of the ops that would have to run again for `value`, if it alone were not saved.
  double seconds_to_repeat(ir::Value value, const Saved& saved);

 private:
  // A value has two versions: its own number for the original, and a higher one for the recomputed.
  int version(ir::Value value, bool is_repeat) const {
    return is_repeat ? value + graph_.value_count() : value;
  }
  void run(int position, bool is_repeat, const Saved& saved);

  const ir::Graph& graph_;
  std::vector<int> order_;
  Repeats repeats_;
  // For each op.
  std::vector<double> seconds_;
  std::vector<std::int64_t> inner_bytes_;
  // For each value. One that only passes from op to op within a kernel is not in memory.
  std::vector<std::int64_t> bytes_;
  std::vector<bool> in_memory_;
  // Empty unless the device repeats cheap ops.
  std::vector<std::vector<ir::Value>> cheap_sources_;

  // The memory of each version.
  struct Buffer {
    std::int64_t bytes;
    int first;
    int last;
  };
  std::vector<Buffer> buffers_;
  std::vector<int> buffer_of_;
  int time_ = 0;
  std::vector<std::int64_t> levels_;
};

}  // namespace gradatim::passes
