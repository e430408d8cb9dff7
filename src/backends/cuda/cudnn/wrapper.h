// The interface of libgradatim_cudnn.so, the only code that uses cuDNN's C++ front end.
//
// That library is opened when a program first needs it, and the simulated GPU replaces it. It may
// have its own copy of the C++ library, so only plain data crosses this interface.
#pragma once

#include <compare>
#include <cstdint>

namespace gradatim::cuda::cudnn {

inline constexpr const char* kWrapperFile = "libgradatim_cudnn.so";
// Changes with anything in this file.
inline constexpr int kWrapperVersion = 2;

// Of every tensor's address, and of the strides of attention's tensors, in bytes.
inline constexpr std::int64_t kTensorAlignment = 16;

enum class Operation : std::uint8_t {
  // From kQuery, kKey and kValue, to kOutput and kLogSumExp.
  attention_forward,
  // From those five and kOutputGradient, to the other three gradients.
  attention_backward,
  // These write kFeatures, kImage and kFilters in turn, and read the other two.
  convolution_forward,
  convolution_image_gradient,
  convolution_filter_gradient,
};

// Positions in a list of tensors. These are [batch, heads, length, width].
enum AttentionTensor : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kOutput,
  kLogSumExp,  // Dense f32 of width 1.
  kOutputGradient,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
};
// These are [batch or filters, channels, height, width]. The channels give the number of groups.
enum ConvolutionTensor : std::uint8_t { kImage, kFilters, kFeatures };
inline constexpr int kMaxTensors = kValueGradient + 1;

enum class DataType : std::uint8_t { f16, bf16, f32 };

// NOLINTBEGIN(*-avoid-c-arrays): std::array belongs to the C++ library.
struct Layout {
  std::int64_t shape[4] = {};
  // In elements.
  std::int64_t strides[4] = {};

  auto operator<=>(const Layout&) const = default;
};

// All that a plan depends on. Fields that its operation does not use stay zero.
struct Description {
  Operation operation = {};
  DataType dtype = {};
  Layout tensors[kMaxTensors] = {};
  // An engine that needs more bytes is passed over.
  std::int64_t workspace_limit = 0;

  // Of attention, as in AttentionOptions. A window of 0 is none.
  float scale = 0;
  bool causal = false;
  std::int64_t window = 0;

  // Of a convolution: the height, then the width.
  std::int64_t stride[2] = {};
  std::int64_t padding[2] = {};
  std::int64_t dilation[2] = {};
  // Whether an engine may round f32 operands to TF32.
  bool allows_tf32 = false;

  auto operator<=>(const Description&) const = default;
};

// Why a call failed.
struct Message {
  char text[1024] = {};
};
// NOLINTEND(*-avoid-c-arrays)

struct Plan;

// Returns dlopen's handle for one of NVIDIA's libraries, such as "libcudnn.so.9", or null.
using OpenLibrary = void* (*)(const char* name);

// A function that fails returns false or null, and fills in the message. Any thread may call them,
// with the device's context current, but a plan runs on one thread at a time.
struct Wrapper {
  int version;
  // Loads cuDNN. It must succeed before any other call.
  bool (*start)(OpenLibrary open, Message* message);
  // Takes the first engine that cuDNN's heuristics propose and that repeats its bits.
  Plan* (*create_plan)(const Description* description, Message* message);
  // Queues the work on a CUstream, which may be capturing. `tensors` has kMaxTensors device
  // addresses.
  bool (*run)(Plan* plan, void* stream, const std::uint64_t* tensors, std::uint64_t workspace,
              Message* message);
  void (*destroy_plan)(Plan* plan);
};

}  // namespace gradatim::cuda::cudnn

// The library's one symbol.
extern "C" [[gnu::visibility("default")]] const gradatim::cuda::cudnn::Wrapper* gradatim_cudnn();
