// Attention and convolution by cuDNN, through libgradatim_cudnn.so.
#pragma once

#include "backends/cuda/cudnn/wrapper.h"
#include "backends/cuda/runtime/launch.h"

namespace gradatim::cuda {

// Loads the libraries, or throws with the remedy.
void require_cudnn();

// One operation on tensors of given layouts. Its bits repeat.
class CudnnOperation {
 public:
  explicit CudnnOperation(const cudnn::Description& description) : description_(description) {}

  // Loads the libraries if need be, and builds a plan, unless another program has the same one.
  // Throws, with the remedy, if a library is missing or cuDNN has no engine for the operation.
  void prepare(Context& context);
  // `tensors` has cudnn::kMaxTensors addresses.
  void enqueue(CUstream stream, const std::uint64_t* tensors, CUdeviceptr workspace) const;

 private:
  cudnn::Description description_;
  std::shared_ptr<cudnn::Plan> plan_;
};

}  // namespace gradatim::cuda
