#pragma once

#include "backends/cpu/runtime/matrix.h"
#include "backends/cpu/runtime/task.h"

namespace gradatim::cpu {

// A way to multiply matrices on one thread. The rows of c are always dense.
class Multiplier {
 public:
  Multiplier() = default;
  Multiplier(const Multiplier&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;
  virtual ~Multiplier() = default;

  // Gets ready for products with these extents and strides, and returns the scratch they need.
  virtual std::int64_t prepare(const Product& product) = 0;
  virtual void multiply(const Frame& frame, const Product& product) const = 0;
};

}  // namespace gradatim::cpu
