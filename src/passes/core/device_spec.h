// All that the passes and lowering know of the device that they compile for.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/storage.h"
#include "ir/graph.h"

namespace gradatim::passes {

using Pass = std::function<ir::Graph(const ir::Graph&)>;

// For the cost model: what one thread of a CPU, or all of a GPU, does in a second.
struct Rates {
  // Of f32 operands, and of bf16 or f16 ones.
  double multiply_adds = 30e9;
  double half_multiply_adds = 30e9;
  double bytes = 20e9;
  // Of a pointwise addition within a kernel.
  double elements = 1 / 0.12e-9;
};

struct FusionLimits {
  // Larger kernels run out of registers and take long to compile.
  int ops = 64;
  // Each reduction that waits for another costs a pass over the row, which recomputes its operands.
  int chained_reductions = 3;
  // Whether to trade larger kernels for less memory traffic: see fusion/merging.h.
  bool merges_with_producers = false;
  // Whether kernels that reduce columns merge in that way, and compute cheap values again rather
  // than store them: see fusion/repeating.h.
  bool shares_column_sweeps = false;
  // A kernel that reduces rows of up to this length also computes the terms of sums across them.
  std::int64_t longest_summed_row = 0;
};

// When the layers of a stack go through the passes once for all: see by_layers.h.
struct LayerSharing {
  // The fewest alike layers that do, or 0 if none ever does.
  int least_layers = 0;
  // By the cost model, which takes a kernel to read its operands from memory and never from a
  // cache.
  double most_slowdown = 1.01;
};

// The default describes a device with no kernels for composites and no passes of its own.
struct DeviceSpec {
  // The instruction set, such as "avx512" or "cuda". With the next two it decides all the rest.
  std::string name;
  int threads = 1;
  // All else about this host that its passes and commands depend on, such as a library's version.
  std::string host;
  Rates rates;
  FusionLimits fusion;
  LayerSharing sharing;
  // Of every buffer.
  std::int64_t alignment = kAlignment;
  // In one chunk of a loss. Every chunk adds to the whole weight gradient, so smaller chunks cost
  // memory traffic.
  std::int64_t max_logits = std::int64_t{32} << 20;
  // Whether a recomputed value that is cheap waits in memory as its sources: see
  // memory/cheap_ops.h.
  bool repeats_cheap_ops = false;

  // Whether a composite of the graph stays whole. Any other is expanded.
  std::function<bool(const ir::Graph&, const ir::Op&)> has_kernel = [](auto&, auto&) {
    return false;
  };

  // The device's own passes, at six points of pipeline.cpp.
  std::vector<Pass> before_expansion;
  // Scan bodies still hold their invariants here.
  std::vector<Pass> before_scan_splitting;
  std::vector<Pass> before_planning;
  // These follow, if the precision is bf16.
  std::vector<Pass> before_planning_in_bf16;
  std::vector<Pass> before_fusion;
  std::vector<Pass> after_fusion;

  void hash_into(Hasher& hasher) const {
    hasher.add(std::string_view(name));
    hasher.add(threads);
  }
};

}  // namespace gradatim::passes
