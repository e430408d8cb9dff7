// The allocations of all cards, and the check of every access to them.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "device/address.h"
#include "device/failure.h"
#include "device/poisoned_buffer.h"

namespace gradatim::simulated_gpu {

// What the driver promises of every allocation.
inline constexpr std::uint64_t kAllocationAlignment = 256;

struct Allocation {
  Allocation(Address address, int card, std::size_t size)
      : address(address), card(card), buffer(size) {}

  Address address;
  int card;
  // False until the stream that allocates it has got that far.
  bool usable = false;
  PoisonedBuffer buffer;
};

struct Access {
  Address address;
  std::uint64_t bytes;
  // A power of two.
  std::uint64_t alignment = 1;
  // The card that makes it. A copy may reach any card.
  std::optional<int> card;

  [[nodiscard]] bool aligned() const { return (address & (alignment - 1)) == 0; }
};

class AddressSpace {
 public:
  Allocation& allocate(int card, std::size_t size);
  void free(Address address);

  // The allocation whose window holds the address, or null.
  [[nodiscard]] Allocation* find(Address address) const {
    const std::uint64_t index = window_of(address) - kFirstAllocationWindow;
    return index < windows_.size() ? windows_[index].get() : nullptr;
  }

  // Where the host keeps the bytes, or null if the access is invalid.
  [[nodiscard]] std::byte* translate(const Access& access) const {
    Allocation* allocation = target(access);
    if (allocation == nullptr) return nullptr;
    return allocation->buffer.use(access.address - allocation->address, access.bytes);
  }

  // The allocation that a valid access reaches, or null.
  [[nodiscard]] Allocation* target(const Access& access) const {
    Allocation* found = find(access.address);
    const bool valid = found != nullptr && found->usable && access.aligned() &&
                       access.card.value_or(found->card) == found->card &&
                       holds(found->buffer.size(), access.address - found->address, access.bytes);
    return valid ? found : nullptr;
  }

  // Why an access is invalid. The message starts with `what`, such as "a load".
  [[nodiscard]] Fault diagnose(const Access& access, std::string_view what) const;

 private:
  // Windows are handed out in turn, so a freed one stays empty for as long as possible.
  std::vector<std::unique_ptr<Allocation>> windows_;
  std::uint64_t next_ = 0;
};

// The fault of an access that is misaligned, or that leaves the object at `start`.
[[nodiscard]] Fault bounds_or_alignment_fault(const Access& access, std::string_view what,
                                              std::string_view object, Address start,
                                              std::uint64_t size);

}  // namespace gradatim::simulated_gpu
