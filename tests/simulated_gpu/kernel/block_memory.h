#pragma once

#include <span>
#include <vector>

#include "kernel/launch.h"
#include "kernel/write_log.h"

namespace gradatim::simulated_gpu {

// The memory that a block's threads see: the card's, and the kernel's variables.
class BlockMemory {
 public:
  BlockMemory(const Launch& launch, const AddressSpace& device);

  // Poisons shared and local variables. Writes to the card's memory go into `log`, if there is one.
  void start_block(WriteLog* log);

  // Where the host keeps the bytes, or null if the access is invalid.
  [[nodiscard]] std::byte* translate(const Access& access, AccessKind kind, std::uint32_t thread) {
    if (window_of(access.address) < kFirstAllocationWindow) {
      return translate_variable(access, kind, thread);
    }
    std::byte* host = device_.translate(access);
    if (host != nullptr && log_ != nullptr && kind != AccessKind::load) {
      log_->add(access.address, host, access.bytes);
    }
    return host;
  }

  // Why an access is invalid.
  [[nodiscard]] Fault diagnose(const Access& access, AccessKind kind) const;

 private:
  std::byte* translate_variable(const Access& access, AccessKind kind, std::uint32_t thread);

  const AddressSpace& device_;
  std::span<const Variable> variables_;
  // For each variable, its copies in this block.
  std::vector<std::vector<std::byte>> copies_;
  WriteLog* log_ = nullptr;
};

}  // namespace gradatim::simulated_gpu
