// The memory that a caller in C hands in, checked as far as it can be.
#pragma once

#include <gradatim/c_api.h>

#include <span>

#include "tensor/node.h"

namespace gradatim::detail {

struct CallersTensor {
  // Errors name it by its role and position, as in "argument 0".
  CallersTensor(const gradatim_tensor& given, std::string_view role, std::size_t position = 0);
  // For data that is known to lie in `memory`.
  CallersTensor(const gradatim_tensor& given, DeviceMemory* memory, std::string_view role,
                std::size_t position);

  // Throws if it is a bool with an element other than 0 or 1.
  void check_elements() const;
  bool overlaps(const CallersTensor& other) const;
  StoragePtr borrowed() const {
    return std::make_shared<Storage>(std::span<const std::byte>(bytes), memory);
  }
  std::string name() const;

  ir::Type type;
  // On the host, or else in `memory`.
  std::span<std::byte> bytes;
  DeviceMemory* memory = nullptr;
  std::string_view role;
  std::size_t position;
};

// From now on, an address in this GPU's memory is known to be one. Throws if it is unavailable.
void recognize_addresses_on(Device gpu);

gradatim_tensor from_dlpack(const void* dl_tensor);

}  // namespace gradatim::detail
