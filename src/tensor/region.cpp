#include "tensor/region.h"

#include <gradatim/ops.h>

#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

Context inside(Region* region) {
  Context inner = context();
  inner.op = {};
  inner.region = region;
  if (region->kind() == Region::Kind::pure) inner.used_state = nullptr;
  return inner;
}

}  // namespace

Region::Region(std::string name, Kind kind)
    : name_(std::move(name)),
      kind_(kind),
      is_shared_(kind == Kind::pure ||
                 (context().region != nullptr && context().region->is_shared())),
      guard_(inside(this)),
      key_(make_leaf({DType::i64, {}})) {}

Tensor Region::add_argument(const Tensor& x) {
  Tensor placeholder = make_leaf(type_of(x));
  last_placeholder_ = id_of(placeholder);
  return placeholder;
}

Tensor Region::add_shared(const Tensor& x) {
  Tensor placeholder = add_argument(x);
  add_placeholder(id_of(x), placeholder);
  return placeholder;
}

Tensor Region::admit(const Tensor& x) {
  // A new snapshot is still from outside: it is a replay's placeholder for a state, made at its
  // first read.
  if (id_of(x) >= first_node() && node_of(x).role != Role::snapshot) return x;
  if (const Tensor* placeholder = find_placeholder(id_of(x))) return *placeholder;
  if (kind_ == Kind::pure) {
    refuse("uses a tensor " + describe(x) +
           " that is neither an argument nor a field; pass it in, or list it in fields()");
  }
  return captures_.emplace_back(Capture{x, add_shared(x)}).placeholder;
}

// A placeholder has no history, but the tensor behind it may have been computed from the target. A
// pure function then runs as plain code. In a scan, a gradient for the carry or xs covers one step
// only.
void Region::check_gradient_target(Id id) const {
  if (kind_ == Kind::pure) {
    if (id <= last_placeholder_) throw Unshareable();
  } else if (id < first_node() || find_placeholder(id) != nullptr) {
    refuse(
        "takes a gradient for a tensor from outside; put that tensor in the carry, or use a "
        "stop_gradient of it that is made inside");
  }
}

Tensor Region::draw(std::int64_t count) {
  const std::int64_t earlier = std::exchange(draws_, draws_ + count);
  return earlier == 0 ? key_ : key_ + earlier;
}

void Region::check_escapes(std::vector<const Tensor*> known) const {
  known.push_back(&key_);
  for (const Capture& capture : captures_) known.push_back(&capture.placeholder);
  const std::vector<Escape> found = escapes(std::move(known));
  if (found.empty()) return;
  const ContextGuard guard({.origin = found.back().origin});
  refuse(
      "keeps a recorded tensor in an attribute or an outer variable, where it has no value; "
      "return it instead. It was made");
}

void Region::refuse(std::string_view fault) const { reject("{} {}", name_, fault); }

}  // namespace gradatim::detail
