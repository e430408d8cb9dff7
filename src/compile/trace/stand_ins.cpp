#include "compile/trace/stand_ins.h"

#include <algorithm>

namespace gradatim::detail {

bool call_with_stand_ins(Invocation& invocation, const Leaves& arguments,
                         std::span<const Tensor> stand_ins) {
  Rebinder before(stand_ins);
  Leaves after("an argument", /*keyed=*/true);
  invocation.call_on_copies(before, after);
  return after.signature() == arguments.signature() &&
         std::ranges::equal(after.place_ids(), stand_ins.first(arguments.places().size()), {}, {},
                            id_of);
}

void set_result(Invocation& invocation, const std::any& recorded, std::span<const Tensor> tensors) {
  invocation.set_result(recorded);
  Rebinder rebinder(tensors);
  invocation.walk_result(rebinder);
}

bool have_equal_data(const Tensor& a, const Tensor& b) {
  StoragePtr left = current_data(a);
  StoragePtr right = current_data(b);
  if (!left || !right || left == right) return left == right;
  left = on_host(std::move(left));
  right = on_host(std::move(right));
  return std::ranges::equal(std::span(left->data(), left->size()),
                            std::span(right->data(), right->size()));
}

}  // namespace gradatim::detail
