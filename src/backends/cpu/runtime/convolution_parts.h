// How threads share a convolution or a pooling: by images, by bands of rows, and by channels.
#pragma once

#include "backends/cpu/runtime/task.h"
#include "lowering/commands.h"

namespace gradatim::cpu {

// The sliding window along one axis.
struct WindowAxis {
  std::int64_t size, stride, padding, dilation;
  // The extents of the two images.
  std::int64_t inputs, outputs;

  std::int64_t span() const { return dilation * (size - 1) + 1; }
  // Where the window of an output starts, which may be in the padding.
  std::int64_t start(std::int64_t output) const { return output * stride - padding; }
  // The positions in that window that lie within these inputs.
  Range taps_within(std::int64_t output, Range within) const;

  // The inputs that a band of outputs reads. The last band also gets those that none reads.
  Range inputs_read_by(Range band) const;
  // The inputs whose gradients a band writes. Each belongs to one band.
  Range inputs_owned_by(Range band) const;
  // The outputs whose gradients reach those.
  Range outputs_reaching(Range band) const;
};

struct ConvolutionCall {
  using Result = lowering::Convolution::Computes;

  Result result;
  // [batch, channels, height, width]. For a gradient, each holds that of the tensor, if the call
  // has no use for its value.
  lowering::View input, output;
  // [filters, channels of a group, height, width]. Its gradient has one more axis in front, for the
  // terms of a sum. Pooling has none.
  std::optional<lowering::View> weight;
  WindowAxis height, width;
  std::int64_t groups = 1;

  std::int64_t batch() const { return input.type.shape[0]; }
};

struct ConvolutionPart {
  Range images;
  // Of the output. If they are not all of them, the part has one image.
  Range rows;
  // The channels that it uses. It has all that its result depends on.
  Range input_channels, output_channels;
  // The term of the weight's gradient that it writes to.
  int term = 0;
};

// The cut into at most `threads` parts whose slowest is expected to end first. Large weights favour
// a cut by channels, so that no two parts reorder the same weights or hold terms of their gradient.
std::vector<ConvolutionPart> cut_convolution(const ConvolutionCall& call, int threads);

}  // namespace gradatim::cpu
