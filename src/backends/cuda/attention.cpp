// Attention as calls of cuDNN. passes/attention.h has sent only what cuDNN supports this way.
#include <algorithm>

#include "backends/cuda/cudnn_call.h"
#include "backends/cuda/passes/attention_workspace.h"

namespace gradatim::cuda {
namespace {

using lowering::Attention;

bool has_aligned_dense_rows(const View& view) {
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = view.strides[axis];
    if (view.type.shape[axis] > 1 && (stride <= 0 || stride % cudnn::kTensorAlignment != 0))
      return false;
  }
  return view.strides[3] == view.element_bytes();
}

bool is_packed(const View& view) { return view.is_dense(); }

AttentionSizes sizes_of(const Attention& attention) {
  return AttentionSizes::of(attention.query.type.shape, attention.value.type.shape);
}

// In the order of cudnn::AttentionTensor.
std::vector<View*> tensors_of(Attention& a) {
  std::vector tensors{&a.query, &a.key, &a.value, &a.output.value(), &a.log_sum_exp.value()};
  if (!a.d_output) return tensors;
  for (Boxed<View>* gradient : {&a.d_output, &a.d_query, &a.d_key, &a.d_value})
    tensors.push_back(&gradient->value());
  return tensors;
}

void add_attention_call(const Legalizer& legalizer, Command command) {
  auto& attention = std::get<Attention>(command.operation);
  const bool is_backward = attention.d_output.has_value();
  const std::size_t first_result = is_backward ? cudnn::kQueryGradient : cudnn::kOutput;
  const std::vector<View*> tensors = tensors_of(attention);
  CudnnCall call(legalizer);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto rule = i == cudnn::kLogSumExp ? is_packed : has_aligned_dense_rows;
    i < first_result ? call.read(*tensors[i], rule) : call.write(*tensors[i], rule);
  }
  const AttentionSizes sizes = sizes_of(attention);
  std::move(call).add(std::move(command),
                      is_backward ? backward_workspace(sizes) : forward_workspace(sizes));
}

}  // namespace

void legalize_attention(const Legalizer& legalizer, Command command) {
  const auto& attention = std::get<Attention>(command.operation);
  if (!attention.d_output) return add_attention_call(legalizer, std::move(command));

  const AttentionSizes all = sizes_of(attention);
  const AttentionSizes most = largest_backward_call(all);
  for (std::int64_t row = 0; row < all.batch; row += most.batch) {
    for (std::int64_t head = 0; head < all.key_heads; head += most.key_heads) {
      const std::int64_t rows = std::min(most.batch, all.batch - row);
      const std::int64_t heads = std::min(most.key_heads, all.key_heads - head);
      Command part = command;
      part.flops = command.flops / (all.batch * all.key_heads) * rows * heads;
      for (View* view : tensors_of(std::get<Attention>(part.operation))) {
        const std::int64_t group = view->type.shape[1] / all.key_heads;
        *view = view->sliced(0, row, rows, 1).sliced(1, head * group, heads * group, 1);
      }
      add_attention_call(legalizer, std::move(part));
    }
  }
}

void load(Loader& loader, Command& command, const Attention& attention) {
  std::vector<View> tensors;
  for (const View* view : tensors_of(std::get<Attention>(command.operation)))
    tensors.push_back(*view);
  load_cudnn_call(loader, command,
                  {.operation = attention.d_output ? cudnn::Operation::attention_backward
                                                   : cudnn::Operation::attention_forward,
                   .scale = static_cast<float>(attention.scale),
                   .causal = attention.causal,
                   .window = attention.window},
                  tensors);
}

}  // namespace gradatim::cuda
