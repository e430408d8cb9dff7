#include "c_api/c_tensors.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "backends/backend.h"
#include "base/error.h"
#include "base/fork.h"

namespace gradatim::detail {
namespace {

// In the order of DType.
constexpr std::array<DLDataTypeCode, 8> kDlpackCodes = {kDLBool,  kDLUInt,   kDLInt,   kDLInt,
                                                        kDLFloat, kDLBfloat, kDLFloat, kDLFloat};

// A gradatim_tensor names no device, so its address is looked up in the GPUs that the caller has
// named. A process that names none never touches a driver.
class KnownGpus {
 public:
  void add(DeviceMemory* memory) {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::count(memories_, memory) == 0) memories_.push_back(memory);
  }

  // Null for an address on the host.
  DeviceMemory* holding(const void* address) {
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::ranges::find_if(memories_, [&](DeviceMemory* gpu) { return gpu->holds(address); });
    return found != memories_.end() ? *found : nullptr;
  }

 private:
  Mutex mutex_;
  std::vector<DeviceMemory*> memories_;
};

KnownGpus& known_gpus() {
  static KnownGpus gpus;
  return gpus;
}

Shape checked_shape(const std::int64_t* extents, std::int32_t rank) {
  if (rank < 0 || rank > kMaxRank) fail("its rank is {}, but must be from 0 to {}", rank, kMaxRank);
  if (rank > 0 && extents == nullptr) fail("its shape is null");
  Shape shape(extents, extents + rank);
  check_shape(shape);
  return shape;
}

DType dtype_for(const DLDataType& given) {
  for (std::size_t i = 0; i < kDlpackCodes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (given.code == kDlpackCodes[i] && given.bits == 8 * size_of(dtype) && given.lanes == 1)
      return dtype;
  }
  fail(
      "its dtype (code {}, {} bits, {} lanes) is none of bool, u8, i32, i64, f16, bf16, f32 and "
      "f64",
      given.code, given.bits, given.lanes);
}

void check_dense(const Shape& shape, const std::int64_t* strides) {
  if (strides == nullptr || numel(shape) == 0) return;
  const Strides dense = contiguous_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == dense[axis]) continue;
    fail("it has the strides {} for the shape {}; make it contiguous first",
         to_string(Shape(strides, strides + shape.size())), to_string(shape));
  }
}

}  // namespace

CallersTensor::CallersTensor(const gradatim_tensor& given, std::string_view role,
                             std::size_t position)
    : CallersTensor(given, nullptr, role, position) {
  if (!bytes.empty()) memory = known_gpus().holding(given.data);
}

CallersTensor::CallersTensor(const gradatim_tensor& given, DeviceMemory* memory,
                             std::string_view role, std::size_t position)
    : role(role), position(position) {
  try {
    if (given.dtype < GRADATIM_BOOL || given.dtype > GRADATIM_F64) {
      fail("its dtype is {}, but must be one such as GRADATIM_F32", given.dtype);
    }
    type = {static_cast<DType>(given.dtype), checked_shape(given.shape, given.rank)};
    if (type.numel() == 0) return;
    if (given.data == nullptr) fail("its data is null");
    if (reinterpret_cast<std::uintptr_t>(given.data) % size_of(type.dtype) != 0) {
      fail("its data is not aligned to {} bytes", size_of(type.dtype));
    }
    bytes = {static_cast<std::byte*>(given.data), static_cast<std::size_t>(type.bytes())};
    this->memory = memory;
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", name(), error.what()), error.code());
  }
}

void CallersTensor::check_elements() const {
  if (type.dtype != DType::boolean) return;
  const StoragePtr data = on_host(borrowed());
  const std::span elements(data->data(), data->size());
  const auto found =
      std::ranges::find_if(elements, [](std::byte element) { return element > std::byte{1}; });
  if (found == elements.end()) return;
  fail("{}: element {} is {}, but a bool must be 0 or 1", name(), found - elements.begin(),
       std::to_integer<int>(*found));
}

bool CallersTensor::overlaps(const CallersTensor& other) const {
  return std::less()(bytes.data(), std::to_address(other.bytes.end())) &&
         std::less()(other.bytes.data(), std::to_address(bytes.end()));
}

std::string CallersTensor::name() const { return fmt::format("{} {}", role, position); }

void recognize_addresses_on(Device gpu) { known_gpus().add(backends::memory_of(gpu)); }

gradatim_tensor from_dlpack(const void* dl_tensor) {
  const auto& given = *static_cast<const DLTensor*>(dl_tensor);
  try {
    const DLDeviceType device = given.device.device_type;
    if (device == kDLCUDA) {
      recognize_addresses_on(Device::cuda(given.device.device_id));
    } else if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost) {
      fail("it is on a device of type {}; copy it to the CPU or a CUDA device first",
           static_cast<int>(device));
    }
    check_dense(checked_shape(given.shape, given.ndim), given.strides);
    return {
        given.data == nullptr ? nullptr : static_cast<std::byte*>(given.data) + given.byte_offset,
        static_cast<gradatim_dtype>(dtype_for(given.dtype)), given.ndim, given.shape};
  } catch (const Error& error) {
    throw Error(fmt::format("cannot use the DLPack tensor: {}", error.what()), error.code());
  }
}

}  // namespace gradatim::detail
