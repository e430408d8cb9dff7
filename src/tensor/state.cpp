#include <gradatim/module_support.h>
#include <gradatim/state.h>

#include <cstring>
#include <map>

#include "tensor/omissions.h"
#include "tensor/primitives.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

Tensor pending_snapshot(const Slot& slot, const Tensor& value) {
  auto node = make_node(Role::snapshot, {value}, {type_of(value)});
  node->slot = slot.id;
  return Access::tensor(std::move(node));
}

// Shares the data of `value`, if there is any.
Tensor snapshot_of(const Slot& slot, const Tensor& value) {
  const std::scoped_lock lock(data_mutex());
  const StoragePtr& data = data_of(value);
  return data ? make_snapshot(slot.id, type_of(value), data) : pending_snapshot(slot, value);
}

Slot& checked(const std::shared_ptr<Slot>& slot) {
  if (!slot) reject("the parameter or buffer is undefined; construct it from a tensor first");
  return *slot;
}

std::string name_of(const Slot& slot) {
  const std::string name = slot.name.load();
  return name.empty() ? "a state" : "the state '" + name + "'";
}

void check_not_retired(const Slot& slot) {
  if (!slot.is_retired) return;
  reject(
      "{} was replaced when its module changed dtype; call to() on the whole model, before an EMA "
      "or anything else is tied to it",
      name_of(slot));
}

void forbid_in_body(std::string_view verb, const Slot& slot) {
  if (const Region* region = context().region) {
    region->refuse(std::string(verb) + " " + name_of(slot) +
                   (region->kind() == Region::Kind::scan
                        ? "; put the value in the carry, and assign it after the scan"
                        : "; return the value instead, or do not mark it as pure"));
  }
}

void check_not_borrowing(const Slot& slot, const Tensor& value) {
  if (!node_of(value).borrows || node_of(value).role == Role::leaf) return;
  reject(
      "outside a step, {} would be computed later, from borrowed memory that may have changed; "
      "assign inside compile, or copy the data with tensor() or evaluate()",
      name_of(slot));
}

Tensor copied(const Tensor& leaf) {
  const StoragePtr data = on_host(current_data(leaf));
  return from_bytes({data->data(), data->size()}, leaf.dtype(), leaf.shape());
}

// A handle is about to stop naming this slot.
void note_rebinding(const std::shared_ptr<Slot>& slot) {
  if (!slot) return;
  if (slot->is_replayed) advance_epoch();
  Trace* trace = Trace::current();
  if (trace != nullptr && slot->id < trace->first_node()) trace->rebinds_state = true;
}

}  // namespace

State::State(const Input& initial) : slot_(std::make_shared<Slot>()) {
  const Call call("state", initial.site);
  forbid_in_body("makes", *slot_);
  if (Trace::current() == nullptr) check_not_borrowing(*slot_, initial);
  slot_->current = snapshot_of(*slot_, initial);
  if (Trace* trace = Trace::current()) trace->remember(slot_);
}

State::~State() {
  if (slot_ && slot_->is_replayed) advance_epoch();
}

State& State::operator=(State&& other) noexcept {
  note_rebinding(slot_);
  note_rebinding(other.slot_);
  slot_ = std::move(other.slot_);
  return *this;
}

State& State::operator=(const Input& value) {
  const Call call("assignment", value.site);
  Slot& slot = checked(slot_);
  forbid_in_body("writes", slot);
  check_not_retired(slot);
  check_listed(*this);
  if (type_of(value) != type_of(slot.current)) {
    reject("cannot store {} in {}, which is {}; reshape or convert the value first",
           describe(value), name_of(slot), describe(slot.current));
  }
  if (Trace* trace = Trace::current()) {
    if (id_of(slot.current) < trace->first_node()) trace->remember(slot_);
    slot.current = pending_snapshot(slot, trace->assigned(slot_, value));
  } else {
    check_not_borrowing(slot, value);
    slot.assign(snapshot_of(slot, node_of(value).borrows ? copied(value) : Tensor(value)));
  }
  return *this;
}

State& State::operator=(const State& other) {
  if (this != &other) *this = Input(other);
  return *this;
}

Tensor State::value() const {
  if (!slot_) return {};
  check_not_retired(*slot_);
  check_listed(*this);
  Trace* trace = Trace::current();
  return trace != nullptr ? trace->read(slot_, slot_->current) : slot_->current;
}

void State::tie(const State& other, Site site) {
  if (slot_ == other.slot_) return;
  if (slot_ && other.slot_ && type_of(slot_->current) != type_of(other.slot_->current)) {
    const Call call("tie", site);
    reject("cannot tie {} to {}; their types must be equal", describe(slot_->current),
           describe(other.slot_->current));
  }
  note_rebinding(slot_);
  if (other.slot_ && other.slot_->is_replayed) advance_epoch();
  slot_ = other.slot_;
}

std::uint64_t State::id() const { return checked(slot_).id; }

Parameter::Parameter(const Input& initial) : State(initial) {
  Access::slot(*this)->is_parameter = true;
}

void Parameter::freeze(bool frozen) { checked(Access::slot(*this)).freeze(frozen); }

bool Parameter::frozen() const {
  const Slot& slot = checked(Access::slot(*this));
  if (Trace* trace = Trace::current()) trace->modes.add(Access::slot(*this));
  return slot.frozen;
}

void detail::convert_floating(const std::vector<State*>& states, DType dtype) {
  if (!is_floating(dtype))
    reject("a module's dtype must be floating-point, not {}", to_string(dtype));
  if (Trace::current() != nullptr)
    reject("a step may not change a module's dtype; do that outside");
  std::map<std::shared_ptr<Slot>, State> successors;
  for (State* state : states) {
    const std::shared_ptr<Slot> old = Access::slot(*state);
    if (!is_floating(state->dtype()) || state->dtype() == dtype) continue;
    const State& successor = successors.try_emplace(old, converted(*state, dtype)).first->second;
    Slot& slot = *Access::slot(successor);
    slot.is_parameter = old->is_parameter;
    slot.frozen = old->frozen;
    *state = State();
    state->tie(successor);
  }
  for (const auto& [old, successor] : successors) old->is_retired = true;
}

void detail::record_steps_anew() { advance_epoch(); }

void detail::name_state(const State& state, std::string_view path) {
  Slot& slot = checked(Access::slot(state));
  if (path.size() <= std::strlen(slot.name)) return;
  slot.name = ir::intern(path).data();
  slot.is_listed = true;
}

void detail::name_state_for(const State& owner, const State& state, const char* path) {
  Slot& slot = checked(Access::slot(state));
  slot.name = path;
  slot.owner = owner.id();
  slot.is_listed = true;
  claim(owner);
}

}  // namespace gradatim
