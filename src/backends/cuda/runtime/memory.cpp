#include "backends/cuda/runtime/memory.h"

#include <algorithm>
#include <array>

#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/per_device.h"
#include "base/error.h"
#include "base/units.h"

namespace gradatim::cuda {
namespace {

// The pool keeps so much that is free, so that a step's results need no call to the system.
constexpr cuuint64_t kPoolReserve = cuuint64_t{64} << 20;
// Of each block of pinned memory that copies pass through.
constexpr std::size_t kPinnedBytes = std::size_t{4} << 20;

// The driver's pool, unlike cuMemAlloc, neither rounds a block up to 2 MiB nor waits to free one.
CUmemoryPool make_pool(Device device) {
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device.index();
  CUmemoryPool pool = nullptr;
  succeed(driver().cuMemPoolCreate(&pool, &properties), "making a memory pool");
  cuuint64_t reserve = kPoolReserve;
  succeed(driver().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &reserve),
          "making a memory pool");
  return pool;
}

CUevent make_event() {
  CUevent event = nullptr;
  succeed(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "making an event");
  return event;
}

std::byte* make_pinned_block() {
  void* block = nullptr;
  succeed(driver().cuMemHostAlloc(&block, kPinnedBytes, 0), "pinning host memory");
  return static_cast<std::byte*>(block);
}

class GpuMemory final : public DeviceMemory {
 public:
  explicit GpuMemory(Context& context) : context_(context), pool_(make_pool(context.device())) {}

  Device device() const override { return context_.device(); }

  bool holds(const void* address) override {
    const Context::Current current(context_);
    const auto attribute = [&](CUpointer_attribute which) {
      int value = 0;
      // The call fails for memory that the driver does not know.
      const CUresult result = driver().cuPointerGetAttribute(&value, which, to_number(address));
      return result == CUDA_SUCCESS ? value : -1;
    };
    return attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE &&
           attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == device().index();
  }

  std::byte* allocate(std::size_t size) override {
    if (size == 0) return nullptr;
    const Context::Queue queue(context_);
    CUdeviceptr block = 0;
    const auto attempt = [&] {
      return driver().cuMemAllocFromPoolAsync(&block, size, pool_, queue.stream());
    };
    CUresult result = attempt();
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      // Blocks that were released may still be in use, or lie in pieces.
      queue.wait();
      succeed(driver().cuMemPoolTrimTo(pool_, 0), "allocating");
      result = attempt();
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) refuse(size);
    succeed(result, "allocating");
    return to_pointer(block);
  }

  void release(std::byte* block) noexcept override {
    if (block == nullptr) return;
    const Context::Queue queue(context_);
    // It fails only when the context has broken or ended, and its memory is gone with it.
    driver().cuMemFreeAsync(to_number(block), queue.stream());
  }

  void upload(std::span<const std::byte> from, std::byte* to) override {
    const Context::Queue queue(context_);
    for (std::size_t done = 0; done < from.size();) {
      if (uploads_[0].used == kPinnedBytes) change_upload_block(queue);
      UploadBlock& block = uploads_[0];
      const std::size_t size = std::min(from.size() - done, kPinnedBytes - block.used);
      std::byte* staged = block.memory + block.used;
      std::copy_n(from.data() + done, size, staged);
      succeed(driver().cuMemcpyHtoDAsync(to_number(to) + done, staged, size, queue.stream()),
              "copying from the host");
      block.used += size;
      done += size;
    }
  }

  void download(const std::byte* from, std::span<std::byte> to) override {
    const Context::Queue queue(context_);
    for (std::size_t done = 0; done < to.size(); done += kPinnedBytes) {
      const std::size_t size = std::min(to.size() - done, kPinnedBytes);
      succeed(driver().cuMemcpyDtoHAsync(downloads_, to_number(from) + done, size, queue.stream()),
              "copying to the host");
      queue.wait();
      std::copy_n(downloads_, size, to.data() + done);
    }
  }

  void copy(const std::byte* from, std::byte* to, std::size_t size) override {
    if (size == 0) return;
    const Context::Queue queue(context_);
    succeed(driver().cuMemcpyDtoDAsync(to_number(to), to_number(from), size, queue.stream()),
            "copying");
  }

  void wait_for_stream(void* stream) override {
    const Context::Queue queue(context_);
    queue.order(static_cast<CUstream>(stream), queue.stream());
  }

  void make_stream_wait(void* stream) override {
    const Context::Queue queue(context_);
    queue.order(queue.stream(), static_cast<CUstream>(stream));
  }

 private:
  // The host fills one while the GPU may still be reading the other.
  struct UploadBlock {
    std::byte* memory = make_pinned_block();
    CUevent has_been_read = make_event();
    std::size_t used = 0;
  };

  void change_upload_block(const Context::Queue& queue) {
    succeed(driver().cuEventRecord(uploads_[0].has_been_read, queue.stream()), "copying");
    std::swap(uploads_[0], uploads_[1]);
    succeed(driver().cuEventSynchronize(uploads_[0].has_been_read), "running its work");
    uploads_[0].used = 0;
  }

  [[noreturn]] void refuse(std::size_t size) const {
    const DeviceInfo info = context_.info();
    throw OutOfMemory(fmt::format(
        "out of memory allocating {} on {}, where {} of {} is free; end other processes that use "
        "the GPU (`nvidia-smi` lists them), set a lower memory budget, or use a smaller batch, "
        "length or model",
        in_units(static_cast<std::int64_t>(size)), to_string(device()), in_units(info.free_bytes),
        in_units(info.total_bytes)));
  }

  Context& context_;
  CUmemoryPool pool_;
  std::array<UploadBlock, 2> uploads_;
  std::byte* downloads_ = make_pinned_block();
};

}  // namespace

DeviceMemory& memory_of(Device device) {
  return per_device<DeviceMemory>(device, [&] {
    Context& context = Context::of(device);
    const Context::Current current(context);
    return new GpuMemory(context);
  });
}

}  // namespace gradatim::cuda
