#include "data/hold_out.h"

#include <algorithm>
#include <cmath>

namespace gradatim::data {

std::int64_t HoldOut::count_of(std::int64_t total) const {
  if (total < 2) return 0;
  return std::clamp<std::int64_t>(std::llround(fraction * static_cast<double>(total)), 1,
                                  total - 1);
}

Dealer::Dealer(const HoldOut& hold_out, std::int64_t examples)
    : generator_(hold_out.seed), left_(examples), to_hold_out_(hold_out.count_of(examples)) {}

Part Dealer::next() {
  // Not a standard distribution, whose values differ from one standard library to the next.
  if (generator_() % left_-- >= to_hold_out_) return Part::train;
  --to_hold_out_;
  return Part::held_out;
}

}  // namespace gradatim::data
