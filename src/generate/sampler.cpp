#include "generate/sampler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace gradatim::generate {
namespace {

struct Candidate {
  hub::TokenId id;
  double weight;
};

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The position of the first candidate with which the weights add up to `goal`, or else of the last.
std::size_t reaching(const std::vector<Candidate>& candidates, double goal) {
  std::size_t i = 0;
  for (; i + 1 < candidates.size() && goal > candidates[i].weight; ++i)
    goal -= candidates[i].weight;
  return i;
}

// The likeliest candidate has the weight 1.
void keep_nucleus(std::vector<Candidate>& candidates, double top_p) {
  const double total = total_weight(candidates);
  // Candidates below this weight sum to less than the mass that top_p cuts, so they need no
  // sorting.
  const double least = std::min((1 - top_p) * total / static_cast<double>(candidates.size()), 1.0);
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::weight);
  candidates.resize(reaching(candidates, top_p * total) + 1);
}

}  // namespace

hub::TokenId Sampler::pick(std::span<const float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail("the model gives logits that are not finite; check its weights");
  const auto best = std::ranges::max_element(logits);
  if (temperature_ == 0) return static_cast<hub::TokenId>(best - logits.begin());

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (hub::TokenId id = 0; id < std::ssize(logits); ++id)
    candidates.push_back({id, std::exp(static_cast<double>(logits[id] - *best) / temperature_)});
  if (top_p_ < 1) keep_nucleus(candidates, top_p_);
  // On (0, 1], so that a weight of 0 is never drawn.
  const double draw = std::ldexp(static_cast<double>((generator_() >> 11) + 1), -53);
  return candidates[reaching(candidates, draw * total_weight(candidates))].id;
}

}  // namespace gradatim::generate
