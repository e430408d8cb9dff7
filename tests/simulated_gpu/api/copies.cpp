// Copies and fills. A range is checked when the call is made, and again when the work runs.
#include <cstring>

#include "driver/call.h"
#include "driver/pinned.h"
#include "driver/scheduling.h"

using namespace gradatim::simulated_gpu;

namespace {

void require_allocated(Address address, std::size_t bytes) {
  const Allocation* found = state().memory.find(address);
  require(found != nullptr && state().allocations.contains(found->address),
          CUDA_ERROR_INVALID_VALUE, "{:#x} is freed, or is not device memory", address);
  const std::uint64_t offset = address - found->address;
  require(holds(found->buffer.size(), offset, bytes), CUDA_ERROR_INVALID_VALUE,
          "{} bytes at offset {} of an allocation of {} bytes are out of bounds", bytes,
          static_cast<std::int64_t>(offset), found->buffer.size());
}

std::byte* bytes_to_copy(Address address, std::size_t bytes, const char* what) {
  const Access access{address, bytes};
  std::byte* host = state().memory.translate(access);
  if (host == nullptr) throw state().memory.diagnose(access, what);
  return host;
}

// The pinned buffer that holds the host's side of a copy. It is expired for pageable memory.
std::weak_ptr<PinnedBuffer> host_side(const void* pointer, std::size_t bytes, Stream& stream) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  require(pointer != nullptr && window_of(address) < kFirstVariableWindow, CUDA_ERROR_INVALID_VALUE,
          "{} is not host memory", pointer);
  const std::shared_ptr<PinnedBuffer> pinned = find_pinned(address);
  if (pinned) {
    require(holds(pinned->size, static_cast<const std::byte*>(pointer) - pinned->data.get(), bytes),
            CUDA_ERROR_INVALID_VALUE, "the copy overruns a pinned buffer of {} bytes",
            pinned->size);
  } else if (stream.capture) {
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               "a graph would keep the address of pageable memory");
  }
  return pinned;
}

void check_still_pinned(const std::weak_ptr<PinnedBuffer>& buffer) {
  if (buffer.expired()) {
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "its pinned buffer was freed before it ran"};
  }
}

void upload(Address to, const void* from, std::size_t bytes) {
  std::memcpy(bytes_to_copy(to, bytes, "a write"), from, bytes);
  state().counters.bytes_uploaded += bytes;
}

void download(void* to, Address from, std::size_t bytes) {
  std::memcpy(to, bytes_to_copy(from, bytes, "a read"), bytes);
  state().counters.bytes_downloaded += bytes;
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = find_stream(context, handle);
    if (bytes == 0) return;
    require_allocated(to, bytes);
    const std::weak_ptr<PinnedBuffer> pinned = host_side(from, bytes, stream);
    if (pinned.expired()) {
      // Pageable memory is staged before the call returns.
      enqueue(stream, "an upload",
              [to, staged = std::string(static_cast<const char*>(from), bytes)] {
                upload(to, staged.data(), staged.size());
              });
    } else {
      enqueue(stream, "an upload", [=] {
        check_still_pinned(pinned);
        upload(to, from, bytes);
      });
    }
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = find_stream(context, handle);
    if (bytes == 0) return;
    require_allocated(from, bytes);
    const std::weak_ptr<PinnedBuffer> pinned = host_side(to, bytes, stream);
    if (pinned.expired()) {
      // Pageable memory is written before the call returns.
      require_no_capture();
      enqueue(stream, "a download", [=] { download(to, from, bytes); });
      wait_for_stream(stream);
    } else {
      enqueue(stream, "a download", [=] {
        check_still_pinned(pinned);
        download(to, from, bytes);
      });
    }
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = find_stream(context, handle);
    if (bytes == 0) return;
    require_allocated(to, bytes);
    require_allocated(from, bytes);
    require(to == from || to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE,
            "the ranges overlap, so a card's result is undefined");
    enqueue(stream, "a copy", [=] {
      std::memmove(bytes_to_copy(to, bytes, "a write"), bytes_to_copy(from, bytes, "a read"),
                   bytes);
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = find_stream(context, handle);
    if (bytes == 0) return;
    require_allocated(to, bytes);
    enqueue(stream, "a fill",
            [=] { std::memset(bytes_to_copy(to, bytes, "a write"), value, bytes); });
  });
}
