// The memory of a device that the host cannot address.
#pragma once

#include <gradatim/device.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace gradatim {

// Each device has one queue, which runs these calls and the device's programs in order. So memory
// may be released while queued work still uses it. An instance lasts as long as the process, and
// any thread may call it.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  virtual ~DeviceMemory() = default;

  virtual Device device() const = 0;
  // Whether an address of unknown origin is one of this device.
  virtual bool holds(const void* address) = 0;

  // Aligned as the device's programs expect. Throws OutOfMemory.
  virtual std::byte* allocate(std::size_t size) = 0;
  virtual void release(std::byte* block) noexcept = 0;

  // Has read `from` when it returns.
  virtual void upload(std::span<const std::byte> from, std::byte* to) = 0;
  // Waits for the queue.
  virtual void download(const std::byte* from, std::span<std::byte> to) = 0;
  virtual void copy(const std::byte* from, std::byte* to, std::size_t size) = 0;

  // These order the queue with a stream of the caller's, such as a CUstream, and do not block. The
  // first makes later work here wait for what is on the stream now; the second, the reverse.
  virtual void wait_for_stream(void* stream) = 0;
  virtual void make_stream_wait(void* stream) = 0;
};

}  // namespace gradatim
