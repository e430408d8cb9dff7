#pragma once

#include <cstddef>
#include <span>

namespace gradatim {

// Cache lines, and the widest vector.
inline constexpr std::size_t kAlignment = 64;

// A block of tensor memory: either owned and aligned, or borrowed. No tensor writes a borrowed one.
class Storage {
 public:
  // Uninitialized. Throws an Error if the memory cannot be had.
  explicit Storage(std::size_t size);
  explicit Storage(std::span<const std::byte> borrowed);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool owned() const { return owned_; }

 private:
  std::byte* data_;
  std::size_t size_;
  bool owned_;
};

}  // namespace gradatim
