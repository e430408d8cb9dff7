// The names and descriptions of the errors that the simulated driver returns.
#include <cuda.h>

#include <algorithm>
#include <array>

namespace {

struct ErrorText {
  CUresult code;
  const char* name;
  const char* description;
};

#define NAMED(code) code, #code
constexpr auto kErrorTexts = std::to_array<ErrorText>({
    {NAMED(CUDA_SUCCESS), "no error"},
    {NAMED(CUDA_ERROR_INVALID_VALUE), "invalid argument"},
    {NAMED(CUDA_ERROR_OUT_OF_MEMORY), "out of memory"},
    {NAMED(CUDA_ERROR_NOT_INITIALIZED), "initialization error"},
    {NAMED(CUDA_ERROR_NO_DEVICE), "no CUDA-capable device is detected"},
    {NAMED(CUDA_ERROR_INVALID_DEVICE), "invalid device ordinal"},
    {NAMED(CUDA_ERROR_INVALID_IMAGE), "device kernel image is invalid"},
    {NAMED(CUDA_ERROR_INVALID_CONTEXT), "invalid device context"},
    {NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU), "no kernel image is available for the device"},
    {NAMED(CUDA_ERROR_INVALID_PTX), "a PTX JIT compilation failed"},
    {NAMED(CUDA_ERROR_JIT_COMPILER_NOT_FOUND), "PTX JIT compiler library not found"},
    {NAMED(CUDA_ERROR_OPERATING_SYSTEM), "OS call failed"},
    {NAMED(CUDA_ERROR_INVALID_HANDLE), "invalid resource handle"},
    {NAMED(CUDA_ERROR_ILLEGAL_STATE), "the operation cannot be performed in the present state"},
    {NAMED(CUDA_ERROR_NOT_FOUND), "named symbol not found"},
    {NAMED(CUDA_ERROR_NOT_READY), "device not ready"},
    {NAMED(CUDA_ERROR_ILLEGAL_ADDRESS), "an illegal memory access was encountered"},
    {NAMED(CUDA_ERROR_MISALIGNED_ADDRESS), "misaligned address"},
    {NAMED(CUDA_ERROR_LAUNCH_FAILED), "unspecified launch failure"},
    {NAMED(CUDA_ERROR_NOT_SUPPORTED), "operation not supported"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED), "operation not permitted during a capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED), "an earlier error invalidated the capture"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_MERGE), "operation would merge separate captures"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED), "the capture did not begin in this stream"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_UNJOINED), "capturing stream has unjoined work"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION), "dependency created on uncaptured work"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT), "the legacy stream would depend on a capture"},
    {NAMED(CUDA_ERROR_CAPTURED_EVENT), "operation not permitted on a captured event"},
    {NAMED(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD), "the capture began on another thread"},
});
#undef NAMED

CUresult look_up_error(CUresult code, const char* ErrorText::* field, const char** text) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto* found = std::ranges::find(kErrorTexts, code, &ErrorText::code);
  *text = found == kErrorTexts.end() ? nullptr : found->*field;
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

}  // namespace

CUresult cuGetErrorName(CUresult error, const char** text) {
  return look_up_error(error, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return look_up_error(error, &ErrorText::description, text);
}
