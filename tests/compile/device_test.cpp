// What a step for a GPU does on a machine that need not have one. The rest is in tests/cuda.
#include <gradatim/compiler.h>
#include <gradatim/state.h>

#include "support/tensors.h"
#include "tensor/node.h"

namespace gradatim {
namespace {

TEST(Devices, OneForPlanningPreparesButDoesNotRun) {
  Buffer total(zeros({64}));
  auto step =
      compile([&](const Tensor& x) { total = total + x; }, {.device = Device::cuda_for_planning()});
  step.prepare(ones({64}));
  EXPECT_GE(step.report().peak_bytes(), 2 * 64 * 4);
  EXPECT_THAT([&] { step(ones({64})); }, fails_with_code(Error::Code::device_unavailable));
  EXPECT_FALSE(detail::current_data(total));
}

TEST(ErrorCodes, AFailedCheckHasItsCodeInsideAndOutsideAStep) {
  const auto function = [](const Tensor& x) { check(x > 0, "positive"); };
  EXPECT_THAT([&] { function(zeros({2})); }, fails_with_code(Error::Code::check_failed));
  EXPECT_THAT([&] { compile(function)(zeros({2})); }, fails_with_code(Error::Code::check_failed));
}

}  // namespace
}  // namespace gradatim
