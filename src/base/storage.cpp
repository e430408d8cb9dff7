#include "base/storage.h"

#include <fmt/format.h>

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

Storage::Storage(std::size_t size) : data_(allocate(size)), size_(size), owned_(true) {}

Storage::Storage(std::span<const std::byte> borrowed)
    : data_(const_cast<std::byte*>(borrowed.data())), size_(borrowed.size()), owned_(false) {}

Storage::~Storage() {
  if (!owned_) return;
  if (size_ >= kLargeBlock) {
    os::unmap_pages(data_, size_);
  } else {
    ::operator delete(data_, std::align_val_t{kAlignment});
  }
}

}  // namespace gradatim
