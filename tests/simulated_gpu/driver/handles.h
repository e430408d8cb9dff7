#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <ranges>
#include <utility>

#include "device/failure.h"

namespace gradatim::simulated_gpu {

// The objects of one kind that the host holds. A handle is a number that is never used again, so a
// stale one is refused instead of followed.
template <typename Handle, typename Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  [[nodiscard]] Handle add(std::shared_ptr<Object> object) {
    const auto handle = std::bit_cast<Handle>(next_++);
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  [[nodiscard]] const std::shared_ptr<Object>& at(Handle handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), CUDA_ERROR_INVALID_HANDLE,
            "the {} was destroyed, or never created", kind_);
    return found->second;
  }

  std::shared_ptr<Object> remove(Handle handle) {
    std::shared_ptr<Object> object = at(handle);
    objects_.erase(handle);
    return object;
  }

  [[nodiscard]] auto all() const { return std::views::values(objects_); }

 private:
  const char* kind_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
  // Past the constants that name the default streams.
  std::uintptr_t next_ = 0x1000;
};

}  // namespace gradatim::simulated_gpu
