#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gradatim::simulated_gpu {

// Host memory that reads as poison until it is written. A chunk is filled when it is first used,
// so a buffer may be far larger than the host's memory.
class PoisonedBuffer {
 public:
  explicit PoisonedBuffer(std::size_t size);
  PoisonedBuffer(const PoisonedBuffer&) = delete;
  PoisonedBuffer& operator=(const PoisonedBuffer&) = delete;
  ~PoisonedBuffer();

  [[nodiscard]] std::size_t size() const { return size_; }

  // The range must be in bounds and not empty.
  [[nodiscard]] std::byte* use(std::size_t offset, std::size_t bytes) {
    for (std::size_t chunk = offset / kChunk; chunk * kChunk < offset + bytes; ++chunk) {
      if (filled_[chunk] == 0) fill(chunk);
    }
    return data_ + offset;
  }

  // Makes a range read as poison from the next use().
  void poison(std::size_t offset, std::size_t bytes);

 private:
  static constexpr std::size_t kChunk = 64 << 10;

  void fill(std::size_t chunk);

  std::size_t size_;
  std::vector<std::uint8_t> filled_;
  std::byte* data_;
};

}  // namespace gradatim::simulated_gpu
