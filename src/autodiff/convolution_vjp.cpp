#include "autodiff/convolution_vjp.h"

#include "autodiff/regions.h"
#include "tensor/convolution.h"

namespace gradatim::detail {
namespace {

// The gradient for one operand does not depend on that operand, so zeros stand in for it.
Tensor filter_gradient(const Tensor& x, const Shape& shape, const Tensor& d_output,
                       const Window& window) {
  const Tensor y = convolve_images(x, zeros(shape, x.dtype()), window);
  return composite_vjp(node_of(y), {d_output}, {false, true})[1];
}

}  // namespace

Tensor image_gradient(const Shape& shape, const Tensor& weight, const Tensor& d_output,
                      const Window& window) {
  const Tensor y = convolve_images(zeros(shape, weight.dtype()), weight, window);
  return composite_vjp(node_of(y), {d_output}, {true, false})[0];
}

std::vector<Tensor> convolution_grad_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                                         const std::vector<bool>& wanted) {
  const Window window = Window::of(node.attributes);
  const ir::Integers& computed = node.attributes.integers("wanted");
  const Tensor& x = node.inputs[0];
  const Tensor& weight = node.inputs[1];
  const Tensor& d_output = node.inputs[2];

  std::vector<Tensor> gradients(wanted.size());
  if (computed[0] != 0) {
    const Tensor& like_x = cotangents.front();
    if (wanted[1]) gradients[1] = filter_gradient(like_x, weight.shape(), d_output, window);
    if (wanted[2]) gradients[2] = convolve_images(like_x, weight, window);
  }
  if (computed[1] != 0) {
    const Tensor& like_weight = cotangents.back();
    if (wanted[0]) gradients[0] = image_gradient(x.shape(), like_weight, d_output, window);
    if (wanted[2]) {
      const Tensor term = convolve_images(x, like_weight, window);
      gradients[2] = gradients[2].defined() ? gradients[2] + term : term;
    }
  }
  return gradients;
}

}  // namespace gradatim::detail
