// A scan's gradient is finite wherever the plain loop's is.
#include <gradatim/gradatim.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "support/tensors.h"

namespace gradatim {
namespace {

using Tensors = std::vector<Tensor>;
using Results = std::pair<Tensors, Tensors>;
using Step = std::function<Results(const Tensors& carries, const Tensor& x)>;

// The results that a loss reads: some last carries, and some ys at the positions of a slice.
struct Use {
  std::vector<int> carries, ys;
  std::int64_t first = 0, stop = 0, stride = 1;
};

Tensor scanned_loss(const Step& step, const Tensors& first, const Tensor& xs, const Use& use,
                    bool reverse) {
  const auto [carries, ys] = scan(step, first, xs, {.reverse = reverse});
  Tensor loss = sum(xs);
  for (const int i : use.carries) loss = loss + sum(carries[i]);
  for (const int i : use.ys) loss = loss + sum(slice(ys[i], 0, use.first, use.stop, use.stride));
  return loss;
}

Tensor looped_loss(const Step& step, Tensors carries, const Tensor& xs, const Use& use,
                   bool reverse) {
  Tensor loss = sum(xs);
  for (std::int64_t count = 0; count < xs.size(0); ++count) {
    const std::int64_t t = reverse ? xs.size(0) - 1 - count : count;
    Tensors ys;
    std::tie(carries, ys) = step(carries, select(xs, 0, t));
    if (t < use.first || t >= use.stop || (t - use.first) % use.stride != 0) continue;
    for (const int i : use.ys) loss = loss + sum(ys[i]);
  }
  for (const int i : use.carries) loss = loss + sum(carries[i]);
  return loss;
}

// The gradients of both losses, with zeros for a source that gets none.
std::pair<Values, Values> both_gradients(const Step& step, const Tensors& first, const Tensor& xs,
                                         const Tensors& sources, const Use& use, bool reverse,
                                         bool twice) {
  const auto gradients = [&](Tensor loss) {
    for (const Tensor& source : sources) loss = loss + 0 * sum(square(source));
    return grad(loss, sources);
  };
  const auto gradient_of = [&](const Tensor& loss) {
    Tensors parts = gradients(twice ? sum(gradients(loss)[0]) : loss);
    for (Tensor& part : parts) part = reshape(part, {-1});
    return concat(parts, 0);
  };
  const Tensors both = evaluate({gradient_of(scanned_loss(step, first, xs, use, reverse)),
                                 gradient_of(looped_loss(step, first, xs, use, reverse))});
  return {values(both[0]), values(both[1])};
}

TEST(UnusedResults, OfTheLastStepGiveNoNan) {
  // The last carry is sqrt(0), and nothing reads it.
  const Tensor w = scalar(1.0);
  const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair{sqrt(w * x), h * w}; };
  const Tensor xs = tensor({4.0, 0.0});
  const Tensors gradients = grad(sum(scan(step, scalar(3.0), xs).second), {w, xs});
  EXPECT_THAT(values(gradients[0]), near({6}));
  EXPECT_THAT(values(gradients[1]), near({0.25, 0}));
}

TEST(UnusedResults, GiveNoNanInASecondDerivative) {
  // The loss is 3 w + 2 w^1.5, and the last carry is again sqrt(0).
  const Tensor w = scalar(1.0);
  const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair{sqrt(w * x), h * w}; };
  const Tensor loss = sum(scan(step, scalar(3.0), tensor({4.0, 0.0})).second);
  EXPECT_THAT(values(grad(grad(loss, w), w)), near({1.5}));
}

TEST(UnusedResults, OfOneScanStayUnusedThroughAnother) {
  const Tensor w = scalar(1.0);
  const auto root = [&](const Tensor& h, const Tensor& x) { return std::pair{h, sqrt(w * x)}; };
  const auto add = [](const Tensor& h, const Tensor& x) { return std::pair{h + x, h + x}; };
  const Tensor roots = scan(root, scalar(0.0), tensor({4.0, 16.0, 0.0})).second;
  EXPECT_THAT(values(grad(select(scan(add, scalar(0.0), roots).second, 0, 1), w)), near({3}));
}

TEST(UnusedResults, MayAlternateForManySteps) {
  const Tensor w = scalar(1.0);
  const auto root = [&](const Tensor& h, const Tensor& x) { return std::pair{h, sqrt(w * x)}; };
  const Tensor xs = astype(remainder(arange(200), 2) * 4, DType::f64);
  const Tensor roots = scan(root, scalar(0.0), xs).second;
  EXPECT_THAT(values(grad(sum(slice(roots, 0, 1, 200, 2)), w)), near({100}));
}

TEST(UnusedResults, ThatAlternateStayUnusedThroughAnotherScanOrDerivative) {
  const Tensor w = scalar(1.0);
  const auto root = [&](const Tensor& h, const Tensor& x) { return std::pair{h, sqrt(w * x)}; };
  const auto twice = [](const Tensor& h, const Tensor& x) { return std::pair{h, x * 2}; };
  const Tensor xs = astype(remainder(arange(301), 3) == 1, DType::f64) * 4;
  const Tensor ys = scan(twice, scalar(0.0), scan(root, scalar(0.0), xs).second).second;
  const Tensor gradient = grad(sum(slice(ys, 0, 1, 301, 3)), w);
  EXPECT_THAT(values(gradient), near({200}));
  EXPECT_THAT(values(grad(gradient, w)), near({-100}));
}

TEST(UnusedResults, AreAllThatATensorWentIntoIsAnError) {
  const Tensor u = scalar(2.0);
  const Tensor v = scalar(2.0);
  const auto step = [&](const Tensors& h, const Tensor& x) {
    return std::pair{Tensors{h[0] + h[1], floor(x * v)}, x * u};
  };
  const Tensor last = scan(step, Tensors{scalar(0.0), scalar(0.0)}, tensor({1.0, 2.0})).first[0];
  EXPECT_THAT([&] { grad(last, u); }, fails_with("was not computed from"));
  EXPECT_THAT(values(grad(last, v)), near({0}));
}

TEST(UnusedResults, OfNoStepsGiveNoNan) {
  const Tensor p = scalar(0.0);
  const Tensor w = sqrt(p);
  const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair{h * w, x * w}; };
  const auto [last, ys] = scan(step, p, zeros({0}, DType::f64));
  EXPECT_THAT(values(grad(last + sum(ys), p)), near({1}));
}

// Each result is a root or a logarithm of a product with x, and some steps have an x of 0.
TEST(UnusedResults, OfRandomCellsAreAsInTheLoop) {
  int finite = 0;
  for (unsigned seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 engine(seed);
    const auto pick = [&](int count) { return static_cast<int>(engine() % count); };
    std::vector<std::array<int, 2>> recipe(5);
    for (auto& [form, operand] : recipe) std::tie(form, operand) = std::pair{pick(5), pick(3)};
    const auto cell = [recipe](const Tensors& carries, const Tensor& x, const Tensor& w) {
      Tensors made;
      for (const auto& [form, operand] : recipe) {
        const Tensor& h = carries[operand];
        if (form == 0) made.push_back(h);
        if (form == 1) made.push_back(h + x);
        if (form == 2) made.push_back(sqrt(matmul(h * x, w)));
        if (form == 3) made.push_back(matmul(square(log(h * x)), w));
        if (form == 4) made.push_back(sqrt(made.empty() ? x : made.back() * x));
      }
      return Results{{made[0], made[1], made[2]}, {made[3], made[4]}};
    };
    const Tensor w = evaluate(wavy({2, 2}) + 2);
    const bool is_checkpointed = pick(3) == 0;
    const Step step = [&](const Tensors& carries, const Tensor& x) {
      if (is_checkpointed) return checkpoint(cell)(carries, x, w);
      return cell(carries, x, w);
    };

    const int length = 1 + pick(4);
    const bool reverse = pick(2) == 1;
    Values inputs(2 * length, 1.5);
    const int zero = pick(2) == 0 ? pick(length) : (reverse ? 0 : length - 1);
    inputs[2 * zero] = inputs[2 * zero + 1] = 0;
    const Tensor xs = tensor(inputs, {length, 1, 2});
    const Tensors first = evaluate({wavy({1, 2}, 1) + 2, wavy({1, 2}, 2) + 2, wavy({1, 2}, 3) + 2});
    Use use{.first = pick(length), .stride = 1 + pick(2)};
    use.stop = use.first + 1 + pick(length);
    if (pick(2) == 0) use.carries = {pick(3)};
    if (use.carries.empty() || pick(2) == 0) use.ys = {pick(2)};

    const auto [scanned, looped] =
        both_gradients(step, first, xs, {w, xs, first[0], first[1], first[2]}, use, reverse,
                       /*twice=*/seed % 4 == 0);
    for (std::size_t i = 0; i < looped.size(); ++i) {
      if (!std::isfinite(looped[i])) continue;
      EXPECT_NEAR(scanned[i], looped[i], 1e-9 * (1 + std::abs(looped[i]))) << i;
    }
    finite += std::ranges::all_of(looped, [](double x) { return std::isfinite(x); }) ? 1 : 0;
  }
  EXPECT_GT(finite, 6);
}

// The last step's products are gated, and still join those of the other steps.
TEST(UnusedResults, LeaveTheProductsOfAWeightsGradientOutsideTheLoop) {
  nn::Linear layer(16, 16);
  const auto plan_of = [&](bool uses_last) {
    auto step = compile([&](const Tensor& xs) {
      const auto euler = [&](const Tensor& h, const Tensor& x) {
        return std::pair{h + tanh(layer(h) + x), h};
      };
      const auto [last, ys] = scan(euler, select(xs, 0, 0), xs);
      return grad(uses_last ? sum(square(ys)) + sum(last) : sum(square(ys)), layer.weight);
    });
    step(ones({8, 1, 16}));
    return step.ir("fused");
  };
  const auto summed_over_steps = testing::ContainsRegex(R"(spec="t\w+,t\w+->[^t]+")");
  EXPECT_THAT(plan_of(true), summed_over_steps);
  EXPECT_THAT(plan_of(false), summed_over_steps);
}

}  // namespace
}  // namespace gradatim
