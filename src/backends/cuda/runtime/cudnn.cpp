#include "backends/cuda/runtime/cudnn.h"

#include <fmt/format.h>

#include "backends/cuda/runtime/per_device.h"
#include "base/error.h"
#include "base/lru.h"

namespace gradatim::cuda {
namespace {

using cudnn::Description;
using CudnnPlan = std::shared_ptr<cudnn::Plan>;

// A model has a few for each sequence length or image size.
constexpr std::size_t kCachedCudnnPlans = 256;

void* open_for_wrapper(const char* name) {
  try {
    return Library(name, "").handle();
  } catch (const Error&) {
    return nullptr;
  }
}

const cudnn::Wrapper& start_wrapper() {
  const Library library(cudnn::kWrapperFile, kInstallLibraries);
  const cudnn::Wrapper& wrapper = *library.function<decltype(gradatim_cudnn)>("gradatim_cudnn")();
  if (wrapper.version != cudnn::kWrapperVersion) {
    fail_unavailable(fmt::format("{} is from another version of Gradatim. {}", cudnn::kWrapperFile,
                                 kInstallLibraries));
  }
  if (cudnn::Message message; !wrapper.start(open_for_wrapper, &message)) {
    fail_unavailable(
        fmt::format("convolution, and attention in bf16 or f16, need cuDNN 9 on a GPU, but {}. {}",
                    message.text, kInstallLibraries));
  }
  return wrapper;
}

const cudnn::Wrapper& cudnn_wrapper() {
  static const cudnn::Wrapper& wrapper = start_wrapper();
  return wrapper;
}

// Such as "attention of [8,9,1024,64] and [8,3,1024,64]".
std::string describe_operation(const Description& description) {
  constexpr std::array kNames{"attention", "the gradient of attention", "a convolution",
                              "the input's gradient in a convolution",
                              "the weight's gradient in a convolution"};
  const auto shape = [&](int tensor) {
    const auto& extents = description.tensors[tensor].shape;
    return to_string(Shape(std::begin(extents), std::end(extents)));
  };
  return fmt::format("{} of {} and {}", kNames[static_cast<int>(description.operation)], shape(0),
                     shape(1));
}

Hash key_of(const Description& d) {
  Hasher hasher;
  const auto add_all = [&](const auto& numbers) {
    for (const std::int64_t number : numbers) hasher.add(number);
  };
  for (const cudnn::Layout& layout : d.tensors) {
    add_all(layout.shape);
    add_all(layout.strides);
  }
  add_all(d.stride);
  add_all(d.padding);
  add_all(d.dilation);
  add_all(std::array<std::int64_t, 7>{static_cast<int>(d.operation), static_cast<int>(d.dtype),
                                      d.workspace_limit, std::bit_cast<std::int32_t>(d.scale),
                                      d.causal, d.window, d.allows_tf32});
  return hasher.finish();
}

CudnnPlan build_plan(Context& context, const Description& description) {
  const Context::Current current(context);
  const cudnn::Wrapper& wrapper = cudnn_wrapper();
  cudnn::Message message;
  cudnn::Plan* plan = wrapper.create_plan(&description, &message);
  if (plan == nullptr) {
    const bool is_attention = description.operation < cudnn::Operation::convolution_forward;
    fail_unavailable(fmt::format(
        "cuDNN cannot run {} on {}: {}. Update cuDNN, or compute it in {}, which needs none",
        describe_operation(description), context.name(), message.text,
        is_attention ? "f32" : "f64"));
  }
  return {plan, [&context, &wrapper](cudnn::Plan* old) {
            // Its kernels may still be queued. If they have failed, the next wait says so.
            const Context::Queue queue(context);
            driver().cuStreamSynchronize(queue.stream());
            wrapper.destroy_plan(old);
          }};
}

// A plan takes about 0.4 s to build. The cache also keeps plans from being destroyed at exit, when
// cuDNN may be gone.
struct CudnnPlanCache {
  std::mutex mutex;
  Lru<CudnnPlan> plans{kCachedCudnnPlans};
};

}  // namespace

void require_cudnn() { cudnn_wrapper(); }

void CudnnOperation::prepare(Context& context) {
  auto& cache = per_device<CudnnPlanCache>(context.device(), [] { return new CudnnPlanCache; });
  const Hash key = key_of(description_);
  std::unique_lock lock(cache.mutex);
  plan_ = cache.plans.find(key);
  if (plan_) return;
  // Other threads build theirs meanwhile.
  lock.unlock();
  plan_ = build_plan(context, description_);
  lock.lock();
  cache.plans.add(key, plan_);
}

void CudnnOperation::enqueue(CUstream stream, const std::uint64_t* tensors,
                             CUdeviceptr workspace) const {
  cudnn::Message message;
  if (!cudnn_wrapper().run(plan_.get(), stream, tensors, workspace, &message)) {
    fail_unavailable(
        fmt::format("cuDNN failed to run {}: {}", describe_operation(description_), message.text));
  }
}

}  // namespace gradatim::cuda
