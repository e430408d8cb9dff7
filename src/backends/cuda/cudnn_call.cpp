#include "backends/cuda/cudnn_call.h"

#include <algorithm>

namespace gradatim::cuda {
namespace {

// A view's stride means nothing on an axis with one element, but cuDNN checks it all the same. It
// gets the one that a dense tensor would have.
cudnn::Layout cudnn_layout(const View& view) {
  cudnn::Layout layout;
  std::int64_t span = 1;
  for (int axis = 3; axis >= 0; --axis) {
    const std::int64_t extent = layout.shape[axis] = view.type.shape[axis];
    layout.strides[axis] = extent == 1 ? span : view.strides[axis] / view.element_bytes();
    span = std::max(span, extent * layout.strides[axis]);
  }
  return layout;
}

class CudnnLaunch final : public Launch {
 public:
  CudnnLaunch(std::shared_ptr<const CudnnOperation> operation, std::span<const View> tensors,
              Address workspace)
      : operation_(std::move(operation)), workspace_(workspace) {
    for (const View& tensor : tensors) tensors_.push_back(tensor.address);
  }

  void enqueue(const Frame& frame) const override {
    std::array<std::uint64_t, cudnn::kMaxTensors> addresses{};
    for (std::size_t i = 0; i < tensors_.size(); ++i) addresses[i] = frame.at(tensors_[i]);
    operation_->enqueue(frame.stream, addresses.data(), frame.at(workspace_));
  }

  // Engines add kernels before and after the main one.
  std::int64_t nodes() const override { return 4; }

 private:
  std::shared_ptr<const CudnnOperation> operation_;
  std::vector<Address> tensors_;
  Address workspace_;
};

}  // namespace

bool CudnnCall::is_aligned(const View& view) const {
  return legalizer_.out.list().alignment_of(view) % cudnn::kTensorAlignment == 0;
}

void CudnnCall::read(View& operand, StrideRule is_taken) {
  if (!is_aligned(operand) || !is_taken(operand)) operand = legalizer_.out.copied(operand);
}

void CudnnCall::write(View& result, StrideRule is_taken) {
  if (is_aligned(result) && is_taken(result) && !legalizer_.is_guarded(result)) return;
  result = copies_.emplace_back(legalizer_.out.temporary(result.type), result).first;
}

void CudnnCall::add(Command command, std::int64_t workspace_bytes) && {
  legalizer_.out.add_scratch(command, workspace_bytes);
  legalizer_.out.add(std::move(command));
  for (const auto& [from, to] : copies_) legalizer_.out.copy(from, to);
}

void load_cudnn_call(Loader& loader, Command& command, cudnn::Description description,
                     std::span<const View> tensors) {
  const DType dtype = tensors.front().type.dtype;
  description.dtype = dtype == DType::f32    ? cudnn::DataType::f32
                      : dtype == DType::bf16 ? cudnn::DataType::bf16
                                             : cudnn::DataType::f16;
  std::ranges::transform(tensors, description.tensors, cudnn_layout);
  description.workspace_limit = command.scratch->type.bytes();
  // Only convolutions come in f32.
  description.allows_tf32 = loader.needs.tf32.convolutions && dtype == DType::f32;

  std::shared_ptr<CudnnOperation>& operation = loader.needs.cudnn_operations[description];
  if (!operation) {
    operation = std::make_shared<CudnnOperation>(description);
    // These take the longest, so they start first.
    auto& preparations = loader.needs.preparations;
    preparations.emplace(preparations.begin(),
                         [operation](Context& context) { operation->prepare(context); });
  }
  loader.launches.push_back(
      std::make_unique<CudnnLaunch>(operation, tensors, command.scratch->address));
  command.name += description.allows_tf32 ? " (cuDNN, TF32)" : " (cuDNN)";
}

}  // namespace gradatim::cuda
