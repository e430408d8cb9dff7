#include "tensor/modes.h"

#include <ranges>

#include "tensor/trace.h"

namespace gradatim::detail {

void Modes::add(OfModule mode) {
  if (modules_.empty() || modules_.back() != mode) modules_.push_back(std::move(mode));
}

void Modes::add(const std::shared_ptr<Slot>& parameter) {
  parameters_.push_back({parameter, parameter->frozen});
}

Modes Modes::current() const {
  Modes now;
  for (const OfModule& mode : modules_) {
    if (const Branch* module = *mode.module)
      now.add({mode.module, module->training(), module->is_pure(), module->is_checkpointed()});
  }
  for (const OfParameter& mode : parameters_) {
    if (const std::shared_ptr<Slot> slot = mode.slot.lock()) now.add(slot);
  }
  return now;
}

void Modes::apply() const {
  for (const auto& [anchor, training, pure, checkpointed] : std::views::reverse(modules_)) {
    if (*anchor != nullptr) BranchAccess::set_mode(**anchor, training, pure, checkpointed);
  }
  for (const OfParameter& mode : std::views::reverse(parameters_)) {
    if (const std::shared_ptr<Slot> slot = mode.slot.lock()) slot->freeze(mode.frozen);
  }
}

}  // namespace gradatim::detail
