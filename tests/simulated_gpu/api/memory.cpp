// Allocating and freeing device memory.
#include "device/settings.h"
#include "driver/call.h"
#include "driver/pinned.h"
#include "driver/pools.h"
#include "driver/scheduling.h"

using namespace gradatim::simulated_gpu;

namespace {

Allocation& allocate_on(Context& context, const std::shared_ptr<Pool>& pool, std::size_t bytes) {
  require(bytes != 0, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  take_memory(context, pool.get(), bytes);
  Allocation& allocation = state().memory.allocate(context.card, bytes);
  state().allocations.emplace(allocation.address, pool);
  return allocation;
}

// Ends an allocation as far as the host's calls go. Work that is queued may still use it.
void release_allocation(Address address) {
  const auto entry = state().allocations.extract(address);
  require(!entry.empty(), CUDA_ERROR_INVALID_VALUE,
          "{:#x} is already freed, or is not the start of an allocation", address);
  const Allocation& allocation = *state().memory.find(address);
  return_memory(state().contexts[allocation.card], entry.mapped().get(), allocation.buffer.size());
}

void free_when_run(Address address) {
  if (!state().memory.find(address)->usable) {
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "it does not wait for the stream that allocates"};
  }
  state().memory.free(address);
}

}  // namespace

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return call_in_context(__func__, [&](Context& context) {
    pointee(free) = free_bytes(context);
    pointee(total) = settings().memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call_in_context(__func__, [&](Context& context) {
    CUdeviceptr& result = pointee(address);
    require_no_capture();
    Allocation& allocation = allocate_on(context, nullptr, bytes);
    allocation.usable = true;
    result = allocation.address;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call_in_context(__func__, [&](Context& context) {
    require_no_capture();
    // It waits for the card, except for memory from a pool.
    const auto found = state().allocations.find(address);
    if (found != state().allocations.end() && !found->second) wait_for_context(context);
    require(found == state().allocations.end() || state().memory.find(address)->usable,
            CUDA_ERROR_INVALID_VALUE, "nothing has waited for the stream that allocates");
    release_allocation(address);
    state().memory.free(address);
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    const CUmemLocation location = pointee(properties).location;
    require(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
                location.id < settings().cards,
            CUDA_ERROR_INVALID_VALUE, "a pool must be of type PINNED, and located on a card");
    require(properties->handleTypes == CU_MEM_HANDLE_TYPE_NONE && properties->maxSize == 0,
            CUDA_ERROR_NOT_SUPPORTED, "shared and bounded pools are not simulated");
    pointee(pool) = state().pools.add(std::make_shared<Pool>(Pool{&state().contexts[location.id]}));
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CUDA_ERROR_NOT_SUPPORTED,
            "only the release threshold is simulated");
    state().pools.at(pool)->release_threshold = pointee(static_cast<const cuuint64_t*>(value));
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, std::size_t keep) {
  return call(__func__, [&] { trim(*state().pools.at(pool), keep); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool_handle,
                                 CUstream stream_handle) {
  return call_in_context(__func__, [&](Context& context) {
    CUdeviceptr& result = pointee(address);
    const std::shared_ptr<Pool>& pool = state().pools.at(pool_handle);
    Stream& stream = find_stream(context, stream_handle);
    require_no_capture(stream);
    Allocation& allocation = allocate_on(*pool->context, pool, bytes);
    enqueue(stream, "an allocation", [&allocation] { allocation.usable = true; });
    result = allocation.address;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call_in_context(__func__, [&](Context& context) {
    Stream& stream = find_stream(context, handle);
    require_no_capture(stream);
    release_allocation(address);
    enqueue(stream, "a free", [address] { free_when_run(address); });
  });
}

CUresult cuMemHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require_flags_among(flags, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_WRITECOMBINED);
    void*& result = pointee(pointer);
    require_no_capture();
    result = allocate_pinned(context.card, bytes);
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call_in_context(__func__, [&](Context&) {
    require_no_capture();
    free_pinned(pointer);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, [&] {
    const Allocation* allocation = state().memory.find(address);
    const bool on_device = allocation != nullptr &&
                           state().allocations.contains(allocation->address) &&
                           holds(allocation->buffer.size(), address - allocation->address, 1);
    const std::shared_ptr<PinnedBuffer> pinned = find_pinned(address);
    // This is how a program learns that memory is the host's own.
    if (!on_device && !pinned) throw Refusal{CUDA_ERROR_INVALID_VALUE};
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      pointee(static_cast<unsigned*>(value)) =
          on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    } else {
      require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_NOT_SUPPORTED,
              "attribute {} is not simulated", static_cast<int>(attribute));
      pointee(static_cast<int*>(value)) = on_device ? allocation->card : pinned->card;
    }
  });
}
