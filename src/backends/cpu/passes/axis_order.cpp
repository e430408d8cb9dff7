#include "backends/cpu/passes/axis_order.h"

#include <algorithm>
#include <numeric>

namespace gradatim::cpu {
namespace {

AxisOrder without_unit_axes(AxisOrder order, const Shape& shape) {
  std::erase_if(order, [&](std::int64_t axis) { return shape[axis] == 1; });
  return order;
}

// Numbers the shortest runs of axes that a reshape maps to one another, from 1. An axis of extent 1
// belongs to the run before it, or to run 0.
std::vector<int> number_runs(const Shape& shape, const Shape& other) {
  std::vector<int> runs;
  std::int64_t elements = 1;
  std::int64_t others = 1;
  auto next = other.begin();
  int run = 0;
  for (const std::int64_t extent : shape) {
    if (extent > 1 && elements == others) ++run;
    runs.push_back(run);
    for (elements *= extent; others < elements;) others *= *next++;
  }
  return runs;
}

}  // namespace

AxisOrder row_major_order(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder places_in(const AxisOrder& order) {
  AxisOrder places(order.size());
  for (std::int64_t place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
  return places;
}

ir::Integers in_order(const ir::Integers& list, const AxisOrder& order) {
  ir::Integers found;
  for (const std::int64_t axis : order) found.push_back(list[axis]);
  return found;
}

bool is_same_layout(const Shape& shape, const AxisOrder& a, const AxisOrder& b) {
  return without_unit_axes(a, shape) == without_unit_axes(b, shape);
}

// Each run goes where its longest axis lay. But a dense axis that fills a vector stays dense.
ReshapeOrders orders_for_reshape(const Shape& from, const AxisOrder& order, const Shape& to) {
  constexpr std::int64_t kVectorExtent = 8;
  const AxisOrder old_axes = without_unit_axes(order, from);
  const std::vector<int> old_runs = number_runs(from, to);
  std::vector<std::int64_t> places(from.size() + 1, -1);
  Shape longest(places.size());
  for (std::int64_t place = 0; place < std::ssize(old_axes); ++place) {
    const std::int64_t extent = from[old_axes[place]];
    const int run = old_runs[old_axes[place]];
    if (extent < longest[run] && (place + 1 < std::ssize(old_axes) || extent < kVectorExtent))
      continue;
    longest[run] = extent;
    places[run] = place;
  }
  const auto axes_of = [&](const std::vector<int>& runs) {
    AxisOrder axes = row_major_order(static_cast<int>(runs.size()));
    std::ranges::stable_sort(axes, {}, [&](std::int64_t axis) { return places[runs[axis]]; });
    return axes;
  };
  return {axes_of(old_runs), axes_of(number_runs(to, from))};
}

}  // namespace gradatim::cpu
