// Convolution and pooling of dense f32 images. Threads share out the batch.
#pragma once

#include <gradatim/base.h>

#include <memory>

#include "backends/cpu/runtime/task.h"
#include "lowering/commands.h"

namespace gradatim::cpu {

struct ConvolutionCall {
  using Result = lowering::Convolution::Computes;

  Result result;
  // For a gradient, `output` holds that of the output. For that of the weight, `destination` has
  // room for one term from each part.
  Address input, weight, output, destination;
  // [batch, channels, height, width]
  Shape input_shape, output_shape;
  // [height, width]
  Shape window, stride, padding, dilation;
  std::int64_t groups = 1;
  int parts = 1;
};

// By oneDNN.
std::unique_ptr<Task> make_convolution_task(const ConvolutionCall& call);
std::unique_ptr<Task> make_avg_pool_task(const ConvolutionCall& call);

// By plain loops, because oneDNN's drops a NaN.
std::unique_ptr<Task> make_max_pool_task(ConvolutionCall call);

}  // namespace gradatim::cpu
