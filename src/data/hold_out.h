// How data.eval_fraction divides a corpus.
#pragma once

#include <cstdint>
#include <random>

namespace gradatim::data {

enum class Part : std::uint8_t { all, train, held_out };

struct HoldOut {
  // Above 0 and below 1.
  double fraction = 0;
  std::uint64_t seed = 0;

  // The nearest whole share of `total`, but at least one, and never all.
  std::int64_t count_of(std::int64_t total) const;
};

// Deals examples to the two parts in one pass, so that every choice of the held-out ones is equally
// likely (Knuth's selection sampling). Only their number and the seed decide it, so neither the
// model nor data.length does.
class Dealer {
 public:
  Dealer(const HoldOut& hold_out, std::int64_t examples);

  Part next();

 private:
  std::mt19937_64 generator_;
  std::uint64_t left_, to_hold_out_;
};

}  // namespace gradatim::data
