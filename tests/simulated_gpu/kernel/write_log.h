#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <ranges>
#include <vector>

#include "device/address.h"

namespace gradatim::simulated_gpu {

// The writes of a run to device memory, so that they can be undone and compared with another's.
class WriteLog {
 public:
  // Before the bytes at `host` are overwritten.
  void add(Address address, std::byte* host, std::size_t bytes) {
    writes_.push_back({address, host, bytes, before_.size()});
    before_.insert(before_.end(), host, host + bytes);
  }

  // When the run has ended.
  void keep_results() {
    after_.reserve(before_.size());
    for (const Write& write : writes_) {
      after_.insert(after_.end(), write.host, write.host + write.bytes);
    }
  }

  void undo() const { restore(before_); }
  void redo() const { restore(after_); }

  // The first byte that the run wrote, and that no longer holds what the run left in it.
  [[nodiscard]] std::optional<Address> first_difference() const {
    for (const Write& write : writes_) {
      const std::byte* end = write.host + write.bytes;
      const std::byte* differs =
          std::mismatch(static_cast<const std::byte*>(write.host), end, &after_[write.offset])
              .first;
      if (differs != end) return write.address + (differs - write.host);
    }
    return std::nullopt;
  }

 private:
  struct Write {
    Address address;
    std::byte* host;
    std::size_t bytes;
    // Of its bytes in before_ and after_.
    std::size_t offset;
  };

  void restore(const std::vector<std::byte>& contents) const {
    for (const Write& write : std::views::reverse(writes_)) {
      std::copy_n(&contents[write.offset], write.bytes, write.host);
    }
  }

  std::vector<Write> writes_;
  std::vector<std::byte> before_;
  std::vector<std::byte> after_;
};

}  // namespace gradatim::simulated_gpu
