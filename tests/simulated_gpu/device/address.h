// Simulated addresses. Every allocation, and every variable of a kernel, lies in the middle of a
// window of its own, so an address names its object, and no overrun reaches a neighbour. All
// windows lie above the host's address space, where a host access raises SIGSEGV.
#pragma once

#include <cstdint>

namespace gradatim::simulated_gpu {

using Address = std::uint64_t;

inline constexpr int kWindowBits = 40;
inline constexpr std::uint64_t kLargestObject = std::uint64_t{1} << (kWindowBits - 2);

inline constexpr std::uint64_t kFirstVariableWindow = 1 << 21;
inline constexpr std::uint64_t kFirstAllocationWindow = 1 << 22;
inline constexpr std::uint64_t kAllocationWindows = 1 << 22;

constexpr std::uint64_t window_of(Address address) { return address >> kWindowBits; }

// Where a window's object starts. It has the alignment that was promised and no more.
constexpr Address object_address(std::uint64_t window, std::uint64_t alignment) {
  return (window << kWindowBits) + (std::uint64_t{1} << (kWindowBits - 1)) + alignment;
}

// Whether an object of `size` bytes holds a range. An offset below zero has wrapped around.
constexpr bool holds(std::uint64_t size, std::uint64_t offset, std::uint64_t bytes) {
  return offset <= size && bytes <= size - offset;
}

}  // namespace gradatim::simulated_gpu
