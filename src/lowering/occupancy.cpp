#include "lowering/occupancy.h"

#include <algorithm>

namespace gradatim::lowering {

bool Occupancy::RangeSet::add(Range range) {
  Range* const first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
  Range* last = first;
  while (last != ranges_.end() && last->begin <= range.end) ++last;
  if (first == last) {
    ranges_.insert(first, range);
    return true;
  }
  if (first->begin <= range.begin && range.end <= first->end) return false;
  *first = {std::min(first->begin, range.begin), std::max(last[-1].end, range.end)};
  ranges_.erase(first + 1, last);
  return true;
}

std::int64_t Occupancy::RangeSet::next_gap(std::int64_t offset, std::int64_t bytes) const {
  const Range* next = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
  for (; next != ranges_.end() && next->begin < offset + bytes; ++next) offset = next->end;
  return offset;
}

Occupancy::Occupancy(int commands)
    : leaves_(commands), throughout_(2 * leaves_), starting_(2 * leaves_) {}

SmallVector<int, 64> Occupancy::nodes_for(int first, int last) const {
  SmallVector<int, 64> nodes;
  for (int left = leaves_ + first, right = leaves_ + last + 1; left < right;
       left /= 2, right /= 2) {
    if (left % 2 == 1) nodes.push_back(left++);
    if (right % 2 == 1) nodes.push_back(--right);
  }
  return nodes;
}

std::int64_t Occupancy::take_lowest_gap(std::int64_t bytes, int first, int last) {
  const SmallVector<int, 64> life = nodes_for(first, last);
  SmallVector<const RangeSet*, 64> taken;
  for (int node = leaves_ + first; node > 0; node /= 2) {
    if (!throughout_[node].empty()) taken.push_back(&throughout_[node]);
  }
  for (const int node : life) {
    if (!starting_[node].empty()) taken.push_back(&starting_[node]);
  }

  // Goes round the sets until all of them in a row have room at one offset.
  std::int64_t offset = 0;
  for (std::size_t i = 0, agreed = 0; agreed < taken.size(); i = i + 1 < taken.size() ? i + 1 : 0) {
    const std::int64_t next = taken[i]->next_gap(offset, bytes);
    agreed = next == offset ? agreed + 1 : 1;
    offset = next;
  }

  const Range range{offset, offset + bytes};
  for (const int node : life) throughout_[node].add(range);
  // A node has all that those below it have.
  for (int node = leaves_ + first; node > 0 && starting_[node].add(range);) node /= 2;
  return offset;
}

}  // namespace gradatim::lowering
