// A convolution is linear in each operand, so its gradients of every order are convolutions and
// their first gradients. Recorded as such, they all run in the device's library.
#pragma once

#include "tensor/window.h"

namespace gradatim::detail {

// The gradient of `convolve_images` for an input of this shape.
Tensor image_gradient(const Shape& shape, const Tensor& weight, const Tensor& d_output,
                      const Window& window);

// As `composite_vjp`, for a "convolution_grad".
std::vector<Tensor> convolution_grad_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                                         const std::vector<bool>& wanted);

}  // namespace gradatim::detail
