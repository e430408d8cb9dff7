#pragma once

#include <gradatim/tree.h>

#include <atomic>

namespace gradatim::detail {

// Points to a module wherever it has been moved, and to null once it is gone.
using ModuleAnchor = std::shared_ptr<Branch*>;

// The library's way into a module.
struct BranchAccess {
  // Null for a module that was moved from.
  static const ModuleAnchor& anchor(const Branch& module) { return module.anchor_; }
  static std::span<const std::byte> extent(const Branch& module) { return module.extent(); }

  // Several threads may call one module.
  static auto is_listed(Branch& module) { return std::atomic_ref(module.is_listed_); }
  static auto is_claimed(Branch& module) { return std::atomic_ref(module.is_claimed_); }
  static auto has_unlisted(Branch& module) { return std::atomic_ref(module.has_unlisted_); }

  static void set_mode(Branch& module, bool training, bool pure, bool checkpointed) {
    module.set_training(training);
    module.set_pure(pure);
    module.set_checkpointed(checkpointed);
  }
};

}  // namespace gradatim::detail
