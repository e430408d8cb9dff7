// The scans of peers/workloads.py, a very long one, and one with next to no work.
#pragma once

#include <gradatim/tensor.h>

#include "workloads.h"

namespace gradatim::bench {

// A step is the loss and all its gradients.
struct Recurrence {
  std::string_view name;
  Tensor (*loss)(const std::vector<Tensor>& weights, const std::vector<Tensor>& xs);
  DType dtype;
  std::vector<Shape> weights;
  std::vector<Shape> xs;
};

std::span<const Recurrence> recurrences();

Figures measure(const Recurrence& workload, const Options& options);

}  // namespace gradatim::bench
