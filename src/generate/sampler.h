#pragma once

#include <random>
#include <span>

#include "hub/tokenizer.h"

namespace gradatim::generate {

// Picks each next token. A seed gives the same picks with any standard library.
class Sampler {
 public:
  // A temperature of 0 takes the likeliest token. Otherwise it draws from the fewest likeliest
  // tokens whose probabilities, at that temperature, add up to top_p.
  Sampler(double temperature, double top_p, std::uint64_t seed)
      : temperature_(temperature), top_p_(top_p), generator_(seed) {}

  hub::TokenId pick(std::span<const float> logits);

 private:
  double temperature_;
  double top_p_;
  std::mt19937_64 generator_;
};

}  // namespace gradatim::generate
