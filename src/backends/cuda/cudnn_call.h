// What the commands that call cuDNN have in common.
#pragma once

#include "backends/cuda/legalize.h"
#include "backends/cuda/load.h"

namespace gradatim::cuda {

// Adds a command that calls cuDNN, with copies around it for the tensors that cuDNN cannot use
// where they lie.
class CudnnCall {
 public:
  // Whether cuDNN takes a tensor with these strides.
  using StrideRule = bool (*)(const View& view);

  explicit CudnnCall(const Legalizer& legalizer) : legalizer_(legalizer) {}

  // Each may replace the view by that of a dense temporary.
  void read(View& operand, StrideRule is_taken);
  void write(View& result, StrideRule is_taken);

  void add(Command command, std::int64_t workspace_bytes) &&;

 private:
  bool is_aligned(const View& view) const;

  const Legalizer& legalizer_;
  // From where a result is written, to where it is wanted.
  std::vector<std::pair<View, View>> copies_;
};

// Completes the description with the tensors, which are in the order of wrapper.h, and with the
// command's scratch.
void load_cudnn_call(Loader& loader, Command& command, cudnn::Description description,
                     std::span<const View> tensors);

}  // namespace gradatim::cuda
