// State slots, and the record of a step's assignments to them.
#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

struct Slot {
  Id id = next_id();
  // A snapshot node. Assigning replaces it, so whoever read the old one keeps the old value.
  Tensor current;
  bool frozen = false;
};

// A version of `slot` that holds `data`.
Tensor make_snapshot(const Slot& slot, ir::Type type, StoragePtr data);

// While it lives, this thread is recording a step. Assignments take effect at once, so that the
// step reads its own writes, and are undone when the trace ends: only a step that has run makes
// them for good.
class Trace {
 public:
  struct Change {
    std::shared_ptr<Slot> slot;
    // Its value when the trace began, or its initial value if it is younger than that.
    Tensor before;
  };

  explicit Trace(int threads);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // The innermost trace of this thread, or null.
  static Trace* current();

  Id first_node() const { return first_node_; }
  // For values that the step reads as it is recorded.
  int threads() const { return threads_; }
  // One for each slot that was made or assigned to.
  const std::vector<Change>& changes() const { return changes_; }

  void remember(std::shared_ptr<Slot> slot);

 private:
  Trace* outer_;
  Id first_node_ = next_id();
  int threads_;
  std::vector<Change> changes_;
};

}  // namespace gradatim::detail
