#include "device/poisoned_buffer.h"

#include <sys/mman.h>

#include <algorithm>

#include "device/failure.h"
#include "host_work.h"

namespace gradatim::simulated_gpu {
namespace {

std::byte* map_lazily(std::size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map {} bytes", size);
  return static_cast<std::byte*>(data);
}

}  // namespace

PoisonedBuffer::PoisonedBuffer(std::size_t size)
    : size_(size),
      filled_((size + kChunk - 1) / kChunk),
      data_(size > kChunk ? map_lazily(size) : new std::byte[size]) {}

PoisonedBuffer::~PoisonedBuffer() {
  if (size_ > kChunk) {
    munmap(data_, size_);
  } else {
    delete[] data_;
  }
}

void PoisonedBuffer::poison(std::size_t offset, std::size_t bytes) {
  for (const std::size_t end = offset + bytes; offset < end;) {
    const std::size_t count = std::min(end - offset, kChunk - offset % kChunk);
    if (count == kChunk) {
      filled_[offset / kChunk] = 0;
    } else {
      std::fill_n(use(offset, count), count, kPoison);
    }
    offset += count;
  }
}

void PoisonedBuffer::fill(std::size_t chunk) {
  std::fill_n(data_ + chunk * kChunk, std::min(kChunk, size_ - chunk * kChunk), kPoison);
  filled_[chunk] = 1;
}

}  // namespace gradatim::simulated_gpu
