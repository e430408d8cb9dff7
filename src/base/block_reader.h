// Reading a Storage from the host, without a host copy of all of it.
#pragma once

#include <vector>

#include "base/hash.h"
#include "base/storage.h"

namespace gradatim {

// Hands out the first `size` bytes: those on the host where they lie, and those on a device through
// a small buffer.
class BlockReader {
 public:
  BlockReader() = default;
  BlockReader(StoragePtr data, std::size_t size) : data_(std::move(data)), size_(size) {}

  bool is_done() const { return offset_ == size_; }
  // Lasts until the next call.
  std::span<const std::byte> next();

 private:
  StoragePtr data_;
  std::size_t size_ = 0;
  std::size_t offset_ = 0;
  std::vector<std::byte> buffer_;
};

// Equal to `hash_bytes` of all that is left to read.
Hash hash_blocks(BlockReader blocks);

}  // namespace gradatim
