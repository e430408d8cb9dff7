#pragma once

#include <gradatim/device.h>

#include "support/attention.h"

namespace gradatim {

inline bool is_simulated() { return device_info(Device::cuda()).name.starts_with("Simulated GPU"); }

// Expects each result on the GPU to be that on the CPU, within `tolerance` times its largest
// element, and to have the same bits when it runs again, as a CUDA graph too. Returns the number of
// the plan's calls of cuDNN.
inline int compare_devices(const std::function<std::vector<Tensor>()>& function, double tolerance,
                           CompileOptions options = {}) {
  const auto results_of = [](auto& step) {
    manual_seed(5);
    std::vector<Values> results;
    for (const Tensor& result : step()) results.push_back(values(result));
    return results;
  };
  auto on_cpu = compile(function, {.precision = options.precision});
  const std::vector<Values> expected = results_of(on_cpu);

  options.device = Device::cuda();
  auto on_gpu = compile(function, options);
  const std::vector<Values> first = results_of(on_gpu);
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_LE(relative_error(first[i], expected[i]), tolerance) << "result " << i;
  for (int run = 2; run <= 3; ++run)
    EXPECT_TRUE(results_of(on_gpu) == first) << "run " << run << " differs from the first";
  return count_of(on_gpu.ir("plan"), "(cuDNN)");
}

}  // namespace gradatim
