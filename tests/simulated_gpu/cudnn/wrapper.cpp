// A stand-in for libgradatim_cudnn.so. It refuses what the source of cuDNN's front end refuses on
// any card from compute capability 8.0, and takes all the workspace that it is allowed.
#include "backends/cuda/cudnn/wrapper.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "cudnn/operations.h"
#include "host_work.h"

namespace gradatim::cuda::cudnn {

struct Plan {
  Description description;
};

namespace {

void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

bool attempt(Message* message, const auto& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    std::snprintf(message->text, sizeof(message->text), "%s", error.what());
    return false;
  }
}

bool is_attention(const Description& d) { return d.operation < Operation::convolution_forward; }

bool is_packed(const Layout& layout) {
  std::int64_t stride = 1;
  for (int axis = 3; axis >= 0; stride *= layout.shape[axis--]) {
    if (layout.strides[axis] != stride) return false;
  }
  return true;
}

void check_attention_layouts(const Description& d, int count) {
  const auto [batch, heads, queries, key_width] = d.tensors[kQuery].shape;
  const auto [value_batch, key_heads, keys, value_width] = d.tensors[kValue].shape;
  const auto expect = [&](int tensor, std::array<std::int64_t, 4> shape) {
    require(tensor >= count || std::ranges::equal(d.tensors[tensor].shape, shape),
            "the shapes do not fit one another");
  };
  for (const int tensor : {kQuery, kQueryGradient})
    expect(tensor, {batch, heads, queries, key_width});
  for (const int tensor : {kKey, kKeyGradient}) expect(tensor, {batch, key_heads, keys, key_width});
  for (const int tensor : {kValue, kValueGradient})
    expect(tensor, {batch, key_heads, keys, value_width});
  for (const int tensor : {kOutput, kOutputGradient})
    expect(tensor, {batch, heads, queries, value_width});
  expect(kLogSumExp, {batch, heads, queries, 1});

  require(is_packed(d.tensors[kLogSumExp]), "Stats must be a packed BHSD tensor");
  for (int tensor = 0; tensor < count; ++tensor) {
    const Layout& layout = d.tensors[tensor];
    require(std::ranges::min(layout.shape) > 0, "a tensor is empty");
    if (tensor == kLogSumExp) continue;
    require(layout.strides[3] == 1, "the stride of the last dimension must be 1");
    for (int axis = 0; axis < 3; ++axis) {
      require(layout.strides[axis] > 0 && layout.strides[axis] * 2 % kTensorAlignment == 0,
              "each stride must be a positive multiple of 16 bytes");
    }
  }
}

// The sum of what the front end and the engines may want on one card or another.
std::int64_t backward_need(const Description& d) {
  const auto [batch, heads, queries, key_width] = d.tensors[kQuery].shape;
  const auto [value_batch, key_heads, keys, value_width] = d.tensors[kValue].shape;
  const std::int64_t score_gradients = 2 * ((queries + 63) / 64 * 64) * ((keys + 127) / 128 * 128);
  const std::int64_t full_heads = heads == key_heads ? 0 : 4 * keys * (key_width + value_width);
  return batch * heads * (score_gradients + 4 * queries * (key_width + 1) + full_heads);
}

void check_attention(const Description& d) {
  const bool is_backward = d.operation == Operation::attention_backward;
  check_attention_layouts(d, is_backward ? kMaxTensors : kOutputGradient);
  const auto [batch, heads, queries, key_width] = d.tensors[kQuery].shape;
  const auto [value_batch, key_heads, keys, value_width] = d.tensors[kValue].shape;
  require(d.dtype != DataType::f32, "attention takes only f16 and bf16");
  require(heads % key_heads == 0, "the key heads must divide the query heads");
  require(key_width % 8 == 0 && value_width % 8 == 0, "hidden_dim should be a multiple of 8");
  require(!d.causal || queries <= keys, "a bottom right causal mask needs s_q <= s_kv");
  require(d.window == 0 || (d.window > 0 && d.causal), "a left bound needs a causal mask");
  if (!is_backward) return;
  require(key_width <= 128 && value_width <= 128, "hidden_dim should be at most 128");
  require(queries > 1 || keys > 1, "s_q = s_kv = 1 is not supported");
  require(backward_need(d) <= d.workspace_limit, "no engine fits the workspace");
}

void check_convolution(const Description& d) {
  const auto& image = d.tensors[kImage].shape;
  const auto& filters = d.tensors[kFilters].shape;
  const auto& features = d.tensors[kFeatures].shape;
  for (const int tensor : {kImage, kFilters, kFeatures}) {
    require(std::ranges::min(d.tensors[tensor].shape) > 0, "a tensor is empty");
    require(is_packed(d.tensors[tensor]), "a convolution's tensors must be packed");
  }
  require(d.dtype == DataType::f32, "only tensor cores convolve f16 and bf16");
  require(image[0] == features[0] && filters[0] == features[1] && image[1] % filters[1] == 0 &&
              filters[0] % (image[1] / filters[1]) == 0,
          "the batches or channels do not fit one another");
  for (const int axis : {0, 1}) {
    require(d.stride[axis] > 0 && d.dilation[axis] > 0 && d.padding[axis] >= 0,
            "a stride, dilation or padding is out of range");
    const std::int64_t room =
        image[2 + axis] + 2 * d.padding[axis] - (d.dilation[axis] * (filters[2 + axis] - 1) + 1);
    require(room >= 0 && features[2 + axis] == room / d.stride[axis] + 1,
            "the output has the wrong height or width");
  }
}

bool start(OpenLibrary /*open*/, Message* message) {
  return attempt(message, [] {
    require(std::getenv("GRADATIM_SIMULATED_NO_CUDNN") == nullptr, "libcudnn.so.9 was not found");
  });
}

Plan* create_plan(const Description* description, Message* message) {
  const bool is_supported = attempt(message, [&] {
    CUcontext context = nullptr;
    require(cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr,
            "the thread has no current context");
    is_attention(*description) ? check_attention(*description) : check_convolution(*description);
  });
  return is_supported ? new Plan{*description} : nullptr;
}

bool run(Plan* plan, void* stream, const std::uint64_t* tensors, std::uint64_t workspace,
         Message* message) {
  return attempt(message, [&] {
    simulated_gpu::Addresses addresses{};
    std::copy_n(tensors, addresses.size(), addresses.begin());
    const auto work = [d = plan->description, addresses, workspace] {
      // Before, for an operand that overlaps it, and after, for a result.
      simulated_gpu::poison("workspace", workspace, d.workspace_limit, kTensorAlignment);
      (is_attention(d) ? simulated_gpu::run_attention : simulated_gpu::run_convolution)(d,
                                                                                        addresses);
      simulated_gpu::poison("workspace", workspace, d.workspace_limit, kTensorAlignment);
    };
    const char* name = is_attention(plan->description) ? "cuDNN attention" : "cuDNN convolution";
    require(
        simulated_gpu::enqueue_host_work(static_cast<CUstream>(stream), name, work) == CUDA_SUCCESS,
        "the stream refused the work");
  });
}

void destroy_plan(Plan* plan) { delete plan; }

constexpr Wrapper kWrapper{kWrapperVersion, start, create_plan, run, destroy_plan};

}  // namespace
}  // namespace gradatim::cuda::cudnn

const gradatim::cuda::cudnn::Wrapper* gradatim_cudnn() { return &gradatim::cuda::cudnn::kWrapper; }
