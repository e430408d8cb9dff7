#include "tensor/region.h"

#include <gradatim/ops.h>

#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

Context inside(Region* region, EscapeChecker* escape_checker) {
  Context inner = context();
  inner.op = {};
  inner.region = region;
  inner.escape_checker = escape_checker;
  if (region->kind() == Region::Kind::pure) inner.used_state = nullptr;
  return inner;
}

}  // namespace

Region::Region(std::string name, Kind kind)
    : name_(std::move(name)),
      kind_(kind),
      is_shared_(kind == Kind::pure ||
                 (context().region != nullptr && context().region->is_shared())),
      guard_(inside(this, &escape_checker_)),
      key_(make_leaf({DType::i64, {}})) {}

Tensor Region::add_argument(const Tensor& x) {
  Tensor placeholder = make_leaf(type_of(x));
  last_placeholder_ = id_of(placeholder);
  return placeholder;
}

Tensor Region::add_shared(const Tensor& x) {
  Tensor placeholder = add_argument(x);
  shared_.try_emplace(id_of(x), placeholder);
  return placeholder;
}

Tensor Region::admit(const Tensor& x) {
  // No body makes a snapshot, but a step that is recorded for replay makes one at the first read.
  if (id_of(x) >= first_node_ && node_of(x).role != Role::snapshot) return x;
  if (const auto found = shared_.find(id_of(x)); found != shared_.end()) return found->second;
  if (kind_ == Kind::pure) {
    refuse("uses a tensor " + describe(x) +
           " that is neither an argument nor a field; pass it in, or list it in fields()");
  }
  return captures_.emplace_back(Capture{x, add_shared(x)}).placeholder;
}

// A placeholder has no history, but the tensor that it stands for may have been computed from the
// target. A pure body then runs plainly. For a scan's carry and xs, one step is all that counts.
void Region::check_gradient_target(Id id) const {
  if (kind_ == Kind::pure) {
    if (id <= last_placeholder_) throw Unshareable();
  } else if (id < first_node_ || shared_.contains(id)) {
    refuse("takes a gradient for a tensor from outside; put that tensor in the carry");
  }
}

Tensor Region::draw(std::int64_t count) {
  const std::int64_t earlier = std::exchange(draws_, draws_ + count);
  return earlier == 0 ? key_ : key_ + earlier;
}

void Region::check_escapes(std::vector<const Tensor*> known) const {
  known.push_back(&key_);
  for (const auto& [id, placeholder] : shared_) known.push_back(&placeholder);
  for (const Capture& capture : captures_) known.push_back(&capture.placeholder);
  for (const Observation& observation : observations_) known.push_back(&observation.value);
  const std::vector<ir::Origin> escapes = escape_checker_.escapes(known);
  if (escapes.empty()) return;
  const ContextGuard guard({.origin = escapes.back()});
  refuse(
      "keeps a recorded tensor in an attribute or an outer variable, where it has no value; "
      "return it instead. It was made");
}

void Region::refuse(std::string_view fault) const { reject("{} {}", name_, fault); }

}  // namespace gradatim::detail
