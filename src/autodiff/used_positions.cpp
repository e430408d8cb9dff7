#include "autodiff/used_positions.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace gradatim::detail {
namespace {

using ir::OpKind;

bool is_zero_constant(const Node& node) {
  return node.role == Role::op && node.kind == OpKind::constant &&
         *node.attributes.find("value") == ir::zero_of(node.types[0].dtype);
}

// Positions k of the cotangent, from `begin` to `end`, lie at first + k * step on an axis of a
// tensor that it was made from.
struct Stretch {
  std::int64_t begin, end;
  std::int64_t axis = 0, first = 0, step = 1;

  auto operator<=>(const Stretch&) const = default;
  std::int64_t at(std::int64_t k) const { return first + k * step; }

  // What lies in a part of the axis, counted from the start of that part.
  Stretch within(std::int64_t start, std::int64_t size) const {
    const auto crossing = [&](std::int64_t bound) -> std::int64_t {
      const auto all = std::views::iota(begin, end);
      const auto is_before = [&](std::int64_t k) { return (at(k) < bound) == (step > 0); };
      const auto found = std::ranges::partition_point(all, is_before);
      return found == all.end() ? end : *found;
    };
    const auto [from, to] = std::minmax({crossing(start), crossing(start + size)});
    return {from, to, axis, first - start, step};
  }
};

// Follows the positions back through the ops that only move or add the terms of a gradient.
class PositionSearch {
 public:
  explicit PositionSearch(const Tensor& cotangent) : used_(cotangent.size(0)) {
    visit(cotangent, {0, cotangent.size(0)});
  }

  std::vector<bool> run() && {
    while (!open_.empty()) {
      const auto [node, stretch] = open_.back();
      open_.pop_back();
      if (node->role != Role::op || !follow(*node, stretch))
        std::fill(used_.begin() + stretch.begin, used_.begin() + stretch.end, true);
    }
    return std::move(used_);
  }

 private:
  void visit(const Tensor& x, const Stretch& stretch) {
    if (stretch.begin < stretch.end && seen_.emplace(id_of(x), stretch).second)
      open_.emplace_back(&node_of(x), stretch);
  }

  // False if the op may give a gradient anywhere.
  bool follow(const Node& node, Stretch stretch) {
    const ir::Attributes& attributes = node.attributes;
    switch (node.kind) {
      case OpKind::constant: return is_zero_constant(node);
      case OpKind::select:
        if (is_masking(node)) visit(node.inputs[0], stretch);
        return is_masking(node);
      case OpKind::broadcast:
        if (node.inputs[0].shape()[stretch.axis] == 1) return false;
        break;
      case OpKind::reshape: return follow_reshape(node.inputs[0], node.types[0].shape, stretch);
      case OpKind::transpose: stretch.axis = attributes.integers("order")[stretch.axis]; break;
      case OpKind::slice:
        if (attributes.integer("axis") != stretch.axis) break;
        stretch.first = attributes.integer("start") + stretch.first * attributes.integer("step");
        stretch.step *= attributes.integer("step");
        break;
      case OpKind::concat:
        if (attributes.integer("axis") != stretch.axis) break;
        for (std::int64_t start = 0; const Tensor& part : node.inputs) {
          visit(part, stretch.within(start, part.shape()[stretch.axis]));
          start += part.shape()[stretch.axis];
        }
        return true;
      case OpKind::add:
      case OpKind::convert: break;
      default: return false;
    }
    for (const Tensor& input : node.inputs) visit(input, stretch);
    return true;
  }

  bool follow_reshape(const Tensor& x, const Shape& shape, Stretch stretch) {
    const std::int64_t extent = shape[stretch.axis];
    const std::int64_t before = numel(Shape(shape.begin(), shape.begin() + stretch.axis));
    std::int64_t passed = 1;
    for (int axis = 0; axis < x.rank(); passed *= x.size(axis++)) {
      if (passed != before) continue;
      if (x.size(axis) == extent) {
        stretch.axis = axis;
        visit(x, stretch);
        return true;
      }
      // The gradient of a slice with a step merges its axis with one of mostly zeros.
      if (axis + 1 < x.rank() && x.size(axis) > 1 && x.size(axis) * x.size(axis + 1) == extent) {
        for (std::int64_t k = stretch.begin; k < stretch.end; ++k)
          visit(x, {k, k + 1, axis + 1, stretch.at(k) % x.size(axis + 1) - k});
        return true;
      }
    }
    return false;
  }

  std::vector<bool> used_;
  std::vector<std::pair<const Node*, Stretch>> open_;
  std::set<std::pair<Id, Stretch>> seen_;
};

}  // namespace

bool is_masking(const Node& node) {
  return node.role == Role::op && node.kind == OpKind::select &&
         is_zero_constant(node_of(node.inputs[2]));
}

std::vector<bool> used_positions(const Tensor& cotangent) {
  return PositionSearch(cotangent).run();
}

}  // namespace gradatim::detail
