#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/device_memory.h"

namespace gradatim {

// Cache lines, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

// A block of tensor memory, on the host or on a device. It is either owned and aligned, or
// borrowed. No tensor writes a borrowed one. Throughout, a null `memory` stands for the host's.
class Storage {
 public:
  // Uninitialized. Throws OutOfMemory.
  explicit Storage(std::size_t size, DeviceMemory* memory = nullptr);
  // The caller's memory, whose contents may change from one step to the next.
  explicit Storage(std::span<const std::byte> borrowed, DeviceMemory* memory = nullptr);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  DeviceMemory* memory() const { return memory_; }
  Device device() const { return memory_ != nullptr ? memory_->device() : Device::cpu(); }
  std::size_t size() const { return size_; }
  bool owned() const { return owned_; }

  // For the host to read or write. Throws if the storage is on a device.
  std::byte* data() const {
    if (memory_ != nullptr) refuse_host_access();
    return address_;
  }
  // In its own device's memory.
  std::byte* address() const { return address_; }

  // These work wherever it is. Reading waits for the device.
  void read(std::size_t offset, std::span<std::byte> to) const;
  void write(std::size_t offset, std::span<const std::byte> from) const;
  // `from` is no larger than this.
  void copy_from(const Storage& from) const;

 private:
  [[noreturn]] void refuse_host_access() const;

  DeviceMemory* memory_ = nullptr;
  std::byte* address_;
  std::size_t size_;
  bool owned_ = false;
};

using StoragePtr = std::shared_ptr<Storage>;

// The same bytes, in a new block of `memory`.
StoragePtr copy_of(const Storage& data, DeviceMemory* memory = nullptr);

// `data` itself, or a copy if it is on a device.
inline StoragePtr on_host(StoragePtr data) {
  if (data->memory() != nullptr) return copy_of(*data);
  return data;
}

}  // namespace gradatim
