// Convolution and pooling of channels-last images. The image that a task writes is dense.
#pragma once

#include <functional>
#include <memory>

#include "backends/cpu/runtime/convolution_parts.h"

namespace gradatim::cpu {

using ConvolutionParts = std::vector<ConvolutionPart>;

// By oneDNN, for operands of f32 or bf16 with any positive strides.
std::unique_ptr<Task> make_convolution_task(const ConvolutionCall& call,
                                            const ConvolutionParts& parts);

// The rest need the channels of a pixel to be neighbours in memory.

// By plain loops, because oneDNN's drops a NaN. For the gradient of a maximum, `values` is the
// input that was pooled.
std::unique_ptr<Task> make_max_pool_task(ConvolutionCall call, lowering::View values,
                                         ConvolutionParts parts);
std::unique_ptr<Task> make_avg_pool_task(ConvolutionCall call, ConvolutionParts parts);

// Whether each channel has one filter of its own, which is narrow enough to unroll.
bool is_depthwise(const Shape& weight, std::int64_t groups);

// What a generated kernel of a depthwise convolution is made for. It keeps a tile in registers:
// neighbouring pixels of a row, for one vector of channels.
struct DepthwiseTile {
  // Whether it adds to the gradient of the filters, rather than apply them.
  bool is_for_weights;
  // Of what it reads from images.
  DType dtype;
  int lanes;
  std::int64_t pixels;
  // Along the row.
  std::int64_t taps, stride, dilation;
};

// For `tiles` tiles in a row, and each vector of `channels`. The last vector ends at the last
// channel, and so may overlap the one before.
//
// The first tap of the first pixel is in `column` of the `width` columns of the source, and any
// outside those read `zeros`. `rows` rows of the source take part, each with a row of the filters,
// which are packed as [vector, row, tap, lane]. Strides are in bytes.
using DepthwiseKernel = void(std::int64_t tiles, std::int64_t channels, std::int64_t rows,
                             std::int64_t column, std::int64_t width, const std::byte* source,
                             std::int64_t source_row_stride, std::int64_t source_pixel_stride,
                             const std::byte* zeros, float* filters, std::int64_t vector_stride,
                             std::byte* pixels, std::int64_t pixel_stride);

struct DepthwiseKernels {
  int lanes, registers;
  std::function<KernelId(const DepthwiseTile&)> add;
};

std::unique_ptr<Task> make_depthwise_task(ConvolutionCall call, ConvolutionParts parts,
                                          const DepthwiseKernels& kernels);

}  // namespace gradatim::cpu
