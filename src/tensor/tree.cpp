#include <cxxabi.h>
#include <gradatim/tree.h>

#include <cstdlib>

#include "tensor/context.h"
#include "tensor/omissions.h"
#include "tensor/trace.h"
#include "tensor/used_state.h"

namespace gradatim::detail {

std::string class_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> spelled(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  std::string name;
  int depth = 0;
  for (const char c : std::string_view(spelled ? spelled.get() : type.name())) {
    if (c == '<' || c == '(') ++depth;
    if (depth == 0) name = c == ':' ? "" : name + c;
    if (c == '>' || c == ')') --depth;
  }
  return name;
}

Branch::Branch() : instance_(next_id()), anchor_(std::make_shared<Branch*>(this)) {}

Branch::Branch(Branch&& other) noexcept
    : training_(other.training_),
      pure_(other.pure_),
      checkpointed_(other.checkpointed_),
      is_replayed_(other.is_replayed_),
      is_claimed_(other.is_claimed_),
      instance_(other.instance_),
      anchor_(std::move(other.anchor_)) {
  if (anchor_) *anchor_ = this;
}

Branch::~Branch() {
  if (is_replayed_) advance_epoch();
  if (anchor_) *anchor_ = nullptr;
  forget_audit(*this);
}

Branch& Branch::operator=(Branch&& other) noexcept {
  if (this == &other) return *this;
  if (anchor_) *anchor_ = nullptr;
  anchor_ = std::move(other.anchor_);
  if (anchor_) *anchor_ = this;
  instance_ = other.instance_;
  training_ = other.training_;
  pure_ = other.pure_;
  checkpointed_ = other.checkpointed_;
  if (is_replayed_ || other.is_replayed_) advance_epoch();
  return *this;
}

bool Branch::training() const {
  note_mode();
  return training_;
}

void Branch::note_mode() const {
  Trace* trace = Trace::current();
  if (trace != nullptr && anchor_) trace->modes.add({anchor_, training_, pure_, checkpointed_});
}

void Branch::set_training(bool training) {
  if (std::exchange(training_, training) != training) advance_epoch();
}

void Branch::set_pure(bool pure) {
  if (std::exchange(pure_, pure) != pure) advance_epoch();
}

void Branch::set_checkpointed(bool checkpointed) {
  if (std::exchange(checkpointed_, checkpointed) != checkpointed) advance_epoch();
}

void Branch::note_use() {
  note_mode();
  if (UsedState* used = context().used_state) used->walk(*this);
  const Trace* trace = Trace::current();
  if (trace != nullptr && trace->options().for_replay) std::atomic_ref(is_replayed_).store(true);
}

void TreeWalker::on_opaque(const std::type_info& type) {
  reject(
      "the type {} cannot be part of a field; use modules, state, tensors, numbers and strings, or "
      "tuples, ranges and structs with fields() of them",
      class_name(type));
}

void TreeWalker::on_branch(Branch& module) {
  const Listed outer = listed_;
  ++shared_;
  module.walk_fields(*this);
  --shared_;
  listed_ = outer;
}

}  // namespace gradatim::detail
