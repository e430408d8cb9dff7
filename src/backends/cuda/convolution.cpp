// Convolution in f32, and its gradients, as calls of cuDNN.
#include <algorithm>

#include "backends/cuda/cudnn_call.h"

namespace gradatim::cuda {
namespace {

using lowering::Convolution;
using Computes = Convolution::Computes;

// For an engine's tables, and for the terms of a sum that it splits.
constexpr std::int64_t kConvolutionSlack = 8 << 20;

// In the order of cudnn::ConvolutionTensor.
std::array<View*, 3> tensors_of(Convolution& c) {
  return {c.computes == Computes::d_input ? &c.result : &c.input,
          c.computes == Computes::d_weight ? &c.result : &c.weight.value(),
          c.computes == Computes::output ? &c.result : &c.d_output.value()};
}

}  // namespace

void legalize_convolution(const Legalizer& legalizer, Command command) {
  auto& convolution = std::get<Convolution>(command.operation);
  const auto is_dense = [](const View& view) { return view.is_dense(); };
  CudnnCall call(legalizer);
  // An engine may reorder each tensor, with padding. Those that hold all the windows want more.
  std::int64_t workspace_bytes = kConvolutionSlack;
  for (View* view : tensors_of(convolution)) {
    view == &convolution.result ? call.write(*view, is_dense) : call.read(*view, is_dense);
    workspace_bytes += 2 * view->type.bytes();
  }
  std::move(call).add(std::move(command), workspace_bytes);
}

void load(Loader& loader, Command& command, const Convolution& convolution) {
  using enum cudnn::Operation;
  cudnn::Description description{
      .operation = convolution.computes == Computes::output    ? convolution_forward
                   : convolution.computes == Computes::d_input ? convolution_image_gradient
                                                               : convolution_filter_gradient};
  std::ranges::copy(convolution.stride, description.stride);
  std::ranges::copy(convolution.padding, description.padding);
  std::ranges::copy(convolution.dilation, description.dilation);
  const auto [image, filters, features] = tensors_of(std::get<Convolution>(command.operation));
  load_cudnn_call(loader, command, description, std::array{*image, *filters, *features});
}

}  // namespace gradatim::cuda
