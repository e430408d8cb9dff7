// Draws are f64: among f32 ones, ties would favour the earlier positions.
#include <gradatim/autodiff.h>
#include <gradatim/compiler.h>
#include <gradatim/counting.h>
#include <gradatim/sampling.h>
#include <gradatim/sorting.h>

#include <cmath>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// By inverting the distribution function.
Tensor with_replacement(const Tensor& weights, std::int64_t count) {
  const std::int64_t last = weights.size(-1) - 1;
  const Tensor sums = cumsum(weights, -1);
  const Tensor draws = rand(with_extent(weights.shape(), weights.rank() - 1, count), DType::f64);
  const Tensor targets = draws * slice(sums, -1, last, last + 1);
  // Only invalid weights lead past the end, and their check is to say what is wrong.
  return minimum(searchsorted(sums, targets, Side::right), last);
}

// Each position arrives after an exponential time whose rate is its weight, and the first win.
Tensor without_replacement(const Tensor& weights, std::int64_t count) {
  const Tensor times = -log(rand(weights.shape(), DType::f64));
  return topk(weights / times, count).indices;
}

}  // namespace

Tensor randperm(std::int64_t count, Site site) {
  const Call call("randperm", site);
  return argsort(rand({count}, DType::f64));
}

Tensor multinomial(const Input& weights, std::int64_t count, bool replacement) {
  const Call call("multinomial", weights.site);
  if (weights.rank() == 0 || weights.size(-1) == 0)
    reject("the weights are {}, but need a last axis that is not empty", describe(weights));
  if (count < 0) reject("cannot draw {} positions", count);
  if (!replacement && count > weights.size(-1)) {
    reject("cannot draw {} of {} positions without replacement; draw fewer, or replace them", count,
           weights.size(-1));
  }
  const Tensor wide = converted(stop_gradient(widened_floating(weights)), DType::f64);
  const Tensor is_finite = wide < HUGE_VAL;
  check(is_finite & (wide >= 0), "the weights of multinomial must be finite and not negative");
  check(any(wide != 0, -1), "each row of multinomial's weights needs one that is not 0");
  // One draw is the same either way, and this way takes one random number for each row.
  return replacement || count == 1 ? with_replacement(wide, count)
                                   : without_replacement(wide, count);
}

Tensor categorical(const Input& logits) {
  const Call call("categorical", logits.site);
  return squeeze(multinomial(softmax(widened_floating(logits)), 1), -1);
}

Tensor bernoulli(const Input& probabilities) {
  const Call call("bernoulli", probabilities.site);
  const Tensor p = widened_floating(probabilities);
  const Tensor is_at_most_one = p <= 1;
  check((p >= 0) & is_at_most_one, "the probabilities of bernoulli must be from 0 to 1");
  return astype(rand(p.shape(), DType::f64) < p, probabilities.dtype());
}

Tensor normal(const Input& mean, const Operand& deviation) {
  const Call call("normal", mean.site);
  const Tensor like = mean * deviation;
  return mean + deviation * randn(like.shape(), floating_dtype(like.dtype()));
}

}  // namespace gradatim
