// What convolutions share with their transposes and their gradients.
#pragma once

#include "tensor/window.h"

namespace gradatim::detail {

// The checked arguments of a convolution or a transposed one.
class ConvolutionArguments {
 public:
  ConvolutionArguments(int axes, const Tensor& input, const Tensor& filters, Tensor bias,
                       const ConvOptions& options, bool transposed);

  // `y` with the bias added, in the result's dtype.
  Tensor finish(const Tensor& y) const;

  // In the dtype to compute in.
  Tensor x, weight;
  Window window;

 private:
  Tensor bias_;
  DType dtype_;
};

// The "convolution" composite.
Tensor convolve_images(const Tensor& x, const Tensor& weight, const Window& window);

// [N,C,D,H,W] as [N*D,C,H,W], and back.
Tensor depth_into_batch(const Tensor& x);
Tensor depth_out_of_batch(const Tensor& images, std::int64_t batch, std::int64_t depth);

}  // namespace gradatim::detail
