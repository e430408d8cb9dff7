// What `scan` and `scan_layers` have in common: recording one step, and the scan around it.
#pragma once

#include <optional>

#include "tensor/record_scan.h"
#include "tensor/region.h"

namespace gradatim::detail {

// This thread records the scan's body from construction until `finish`.
class ScanBody {
 public:
  ScanBody(std::int64_t length, bool reverse);

  // Each returns the placeholder that stands for the operand in one step.
  Tensor add_carry(const Tensor& first);
  Tensor add_xs(const Tensor& xs);

  // Records the scan, and returns its last carries and then its ys. Nothing but `known` may still
  // hold a tensor of the body.
  std::vector<Tensor> finish(const std::vector<Tensor*>& next_carries,
                             const std::vector<Tensor*>& ys, std::vector<const Tensor*> known);

 private:
  Tensor keys(std::int64_t draws) const;

  ScanRecording scan_;
  std::optional<Region> region_;
};

}  // namespace gradatim::detail
