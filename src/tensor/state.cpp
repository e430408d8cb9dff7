#include <gradatim/state.h>

#include "tensor/primitives.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

Tensor pending_snapshot(const Slot& slot, const Tensor& value) {
  auto node =
      std::make_shared<Node>(Role::snapshot, std::vector{value}, std::vector{type_of(value)});
  node->slot = slot.id;
  return Access::tensor(std::move(node));
}

// Shares the data of `value`, if there is any.
Tensor snapshot_of(const Slot& slot, const Tensor& value) {
  const std::scoped_lock lock(data_mutex());
  const StoragePtr& data = data_of(value);
  return data ? make_snapshot(slot, type_of(value), data) : pending_snapshot(slot, value);
}

Slot& checked(const std::shared_ptr<Slot>& slot) {
  if (!slot) reject("the parameter or buffer is undefined; construct it from a tensor first");
  return *slot;
}

}  // namespace

State::State(const Input& initial) : slot_(std::make_shared<Slot>()) {
  const Call call("state", initial.site);
  slot_->current = snapshot_of(*slot_, initial);
  if (Trace* trace = Trace::current()) trace->remember(slot_);
}

State& State::operator=(const Input& value) {
  const Call call("assignment", value.site);
  Slot& slot = checked(slot_);
  if (type_of(value) != type_of(slot.current)) {
    reject("cannot store {} in a state of {}; reshape or convert the value first", describe(value),
           describe(slot.current));
  }
  if (Trace* trace = Trace::current()) {
    if (id_of(slot.current) < trace->first_node()) trace->remember(slot_);
    slot.current = pending_snapshot(slot, value);
  } else {
    slot.current = snapshot_of(slot, value);
  }
  return *this;
}

State& State::operator=(const State& other) {
  if (this != &other) *this = Input(other);
  return *this;
}

Tensor State::value() const { return slot_ ? slot_->current : Tensor(); }

std::uint64_t State::id() const { return checked(slot_).id; }

void Parameter::freeze(bool frozen) { checked(Access::slot(*this)).frozen = frozen; }

bool Parameter::frozen() const { return checked(Access::slot(*this)).frozen; }

}  // namespace gradatim
