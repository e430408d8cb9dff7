#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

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

void keep_at_least(std::vector<Candidate>& candidates, double weight) {
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < weight; });
}

// The likeliest candidate has the weight 1.
void keep_nucleus(std::vector<Candidate>& candidates, double top_p) {
  const double total = total_weight(candidates);
  // Candidates below this weight sum to less than the mass that top_p cuts, so they need no
  // sorting.
  const double least = std::min((1 - top_p) * total / static_cast<double>(candidates.size()), 1.0);
  keep_at_least(candidates, least);
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::weight);
  candidates.resize(reaching(candidates, top_p * total) + 1);
}

double kth_weight(std::vector<Candidate> candidates, std::int64_t k) {
  const auto kth = candidates.begin() + (k - 1);
  std::ranges::nth_element(candidates, kth, std::greater(), &Candidate::weight);
  return kth->weight;
}

void penalize_repeats(std::span<float> logits, std::span<const hub::TokenId> text, float penalty) {
  for (const hub::TokenId id : std::set(text.begin(), text.end()))
    logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
}

void ban_repeated_ngrams(std::span<float> logits, std::span<const hub::TokenId> text,
                         std::size_t size) {
  for (std::size_t start = 0; start + size <= text.size(); ++start) {
    if (std::ranges::equal(text.subspan(start, size - 1), text.last(size - 1)))
      logits[text[start + size - 1]] = std::numeric_limits<float>::lowest();
  }
}

}  // namespace

hub::TokenId Sampler::pick(std::vector<float> logits, std::span<const hub::TokenId> text) {
  const auto& [repetition_penalty, no_repeat_ngram_size, temperature, top_k, top_p, min_p] =
      sampling_;
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail("the model gives logits that are not finite; check its weights");
  if (repetition_penalty != 1)
    penalize_repeats(logits, text, static_cast<float>(repetition_penalty));
  if (no_repeat_ngram_size > 0) ban_repeated_ngrams(logits, text, no_repeat_ngram_size);
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<hub::TokenId>(best - logits.begin());

  std::vector<Candidate> candidates;
  candidates.reserve(logits.size());
  for (hub::TokenId id = 0; id < std::ssize(logits); ++id)
    candidates.push_back({id, std::exp(static_cast<double>(logits[id] - *best) / temperature)});
  if (top_k > 0 && top_k < std::ssize(candidates))
    keep_at_least(candidates, kth_weight(candidates, top_k));
  if (top_p < 1) keep_nucleus(candidates, top_p);
  keep_at_least(candidates, min_p);
  // On (0, 1], so that a weight of 0 is never drawn.
  const double draw = std::ldexp(static_cast<double>((generator_() >> 11) + 1), -53);
  return candidates[reaching(candidates, draw * total_weight(candidates))].id;
}

}  // namespace gradatim::generate
