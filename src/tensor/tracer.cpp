#include "tensor/tracer.h"

namespace gradatim::detail {

Tracer::Tracer()
    : outer_escape_checker_(std::exchange(context().escape_checker, &escape_checker_)) {}

std::vector<Escape> Tracer::escapes(std::vector<const Tensor*> known) const {
  for (const auto& [outside, placeholder] : placeholders_) known.push_back(&placeholder);
  for (const Tensor& effect : effects_) known.push_back(&effect);
  return escape_checker_.escapes(known);
}

const Tensor* Tracer::find_placeholder(Id outside) const {
  const auto found = placeholders_.find(outside);
  return found != placeholders_.end() ? &found->second : nullptr;
}

void Tracer::add_placeholder(Id outside, const Tensor& placeholder) {
  placeholders_.try_emplace(outside, placeholder);
}

Context Tracer::own_context() {
  return {.origin = context().origin, .escape_checker = &escape_checker_};
}

void Tracer::deactivate() {
  if (!std::exchange(is_active_, false)) return;
  context().escape_checker = outer_escape_checker_;
  placeholders_.clear();
  effects_.clear();
}

}  // namespace gradatim::detail
