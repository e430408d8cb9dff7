#include "tensor/trace.h"

namespace gradatim::detail {
namespace {

thread_local Trace* innermost = nullptr;

}  // namespace

Tensor make_snapshot(const Slot& slot, ir::Type type, StoragePtr data) {
  Tensor snapshot = make_leaf(std::move(type), std::move(data));
  node_of(snapshot).role = Role::snapshot;
  node_of(snapshot).slot = slot.id;
  return snapshot;
}

Trace::Trace(int threads) : outer_(std::exchange(innermost, this)), threads_(threads) {}

Trace::~Trace() {
  for (Change& change : changes_) change.slot->current = std::move(change.before);
  innermost = outer_;
}

Trace* Trace::current() { return innermost; }

void Trace::remember(std::shared_ptr<Slot> slot) {
  Tensor before = slot->current;
  changes_.push_back({std::move(slot), std::move(before)});
}

}  // namespace gradatim::detail
