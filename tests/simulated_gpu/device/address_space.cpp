#include "device/address_space.h"

namespace gradatim::simulated_gpu {

Allocation& AddressSpace::allocate(int card, std::size_t size) {
  while (next_ < windows_.size() && windows_[next_]) next_ = (next_ + 1) % kAllocationWindows;
  if (next_ == windows_.size()) windows_.emplace_back();
  const Address address = object_address(kFirstAllocationWindow + next_, kAllocationAlignment);
  Allocation& added = *(windows_[next_] = std::make_unique<Allocation>(address, card, size));
  next_ = (next_ + 1) % kAllocationWindows;
  return added;
}

void AddressSpace::free(Address address) {
  windows_.at(window_of(address) - kFirstAllocationWindow).reset();
}

Fault AddressSpace::diagnose(const Access& access, std::string_view what) const {
  const auto illegal = [&](std::string_view why) {
    return Fault{CUDA_ERROR_ILLEGAL_ADDRESS, fmt::format("{} of {} bytes at {:#x} {}", what,
                                                         access.bytes, access.address, why)};
  };
  const Allocation* found = find(access.address);
  if (found == nullptr) {
    const bool handed_out = window_of(access.address) - kFirstAllocationWindow < windows_.size();
    return illegal(handed_out ? "is in freed memory" : "is not in device memory");
  }
  if (!found->usable) return illegal("does not wait for the stream that allocates the memory");
  if (access.card.value_or(found->card) != found->card) return illegal("is on another card");
  return bounds_or_alignment_fault(access, what, "an allocation", found->address,
                                   found->buffer.size());
}

Fault bounds_or_alignment_fault(const Access& access, std::string_view what,
                                std::string_view object, Address start, std::uint64_t size) {
  const std::uint64_t offset = access.address - start;
  const std::string place =
      fmt::format("{} of {} bytes at offset {} of {} of {} bytes", what, access.bytes,
                  static_cast<std::int64_t>(offset), object, size);
  if (!holds(size, offset, access.bytes)) {
    return {CUDA_ERROR_ILLEGAL_ADDRESS, place + " is out of bounds"};
  }
  return {CUDA_ERROR_MISALIGNED_ADDRESS,
          fmt::format("{} is not aligned to {}", place, access.alignment)};
}

}  // namespace gradatim::simulated_gpu
