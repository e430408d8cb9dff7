#include "base/storage.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>

#include "base/error.h"
#include "base/os.h"

namespace gradatim {
namespace {

// From here on a block comes straight from the system, which takes it back when it is freed and
// may back it with huge pages.
constexpr std::size_t kLargeBlock = std::size_t{2} << 20;

std::byte* allocate(std::size_t size) {
  void* block = size >= kLargeBlock
                    ? os::map_pages(size)
                    : ::operator new(size, std::align_val_t{kAlignment}, std::nothrow);
  if (block == nullptr) {
    throw OutOfMemory(fmt::format(
        "out of memory allocating {} MiB; use a smaller batch, length or model", size >> 20));
  }
  return static_cast<std::byte*>(block);
}

}  // namespace

Storage::Storage(std::size_t size, DeviceMemory* memory)
    : memory_(memory),
      address_(memory != nullptr ? memory->allocate(size) : allocate(size)),
      size_(size),
      owned_(true) {}

Storage::Storage(std::span<const std::byte> borrowed, DeviceMemory* memory)
    : memory_(memory), address_(const_cast<std::byte*>(borrowed.data())), size_(borrowed.size()) {}

Storage::~Storage() {
  if (!owned_) return;
  if (memory_ != nullptr) {
    memory_->release(address_);
  } else if (size_ >= kLargeBlock) {
    os::unmap_pages(address_, size_);
  } else {
    ::operator delete(address_, std::align_val_t{kAlignment});
  }
}

void Storage::read(std::size_t offset, std::span<std::byte> to) const {
  if (memory_ != nullptr) return memory_->download(address_ + offset, to);
  std::copy_n(address_ + offset, to.size(), to.data());
}

void Storage::write(std::size_t offset, std::span<const std::byte> from) const {
  if (memory_ != nullptr) return memory_->upload(from, address_ + offset);
  std::ranges::copy(from, address_ + offset);
}

void Storage::copy_from(const Storage& from) const {
  if (from.memory_ == nullptr) return write(0, {from.address_, from.size_});
  if (memory_ == nullptr) return from.read(0, {address_, from.size_});
  if (memory_ == from.memory_) return memory_->copy(from.address_, address_, from.size_);
  const Storage on_host(from.size_);
  on_host.copy_from(from);
  copy_from(on_host);
}

StoragePtr copy_of(const Storage& data, DeviceMemory* memory) {
  auto copy = std::make_shared<Storage>(data.size(), memory);
  copy->copy_from(data);
  return copy;
}

void Storage::refuse_host_access() const {
  fail("internal error: the host cannot address a tensor on {}", to_string(device()));
}

}  // namespace gradatim
