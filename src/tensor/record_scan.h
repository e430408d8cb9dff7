#pragma once

#include "tensor/pure_body.h"

namespace gradatim::detail {

// One group of a scan's operands, and the placeholders that stand for them in its body.
struct Bindings {
  std::vector<Tensor> operands;
  std::vector<Tensor> placeholders;

  void add(Tensor operand, Tensor placeholder) {
    operands.push_back(std::move(operand));
    placeholders.push_back(std::move(placeholder));
  }
};

// A scan whose body has been recorded.
struct ScanRecording {
  std::int64_t length = 0;
  bool reverse = false;
  Bindings carries, xs, consts;
  std::vector<Tensor> next_carries, ys;
  // The body's origins are relative to this one.
  ir::Origin origin;
};

// Returns the last carries, and then the stacked ys. The op has further results, for its gradient:
// each carry as every step got it. Those that go unused cost nothing. `first_node` is as for a
// PureBody.
std::vector<Tensor> record_scan(const ScanRecording& scan, Id first_node = 0);

}  // namespace gradatim::detail
