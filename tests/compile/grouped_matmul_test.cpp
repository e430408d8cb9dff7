// tests/ops has the values and gradients. These are about a grouped product inside a step.
#include <gradatim/grouped_matmul.h>
#include <gradatim/scan.h>
#include <gradatim/sorting.h>
#include <gradatim/state.h>

#include "support/budget.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

// Each row goes to the expert with its highest score.
Tensor routed(const Tensor& x, const Tensor& weights) {
  const std::int64_t experts = weights.size(0);
  const Tensor chosen = squeeze(topk(slice(x, 1, 0, experts), 1).indices, 1);
  const Tensor order = argsort(chosen);
  const Tensor offsets = sum(chosen <= unsqueeze(arange(experts), 1), 1);
  return sin(take(grouped_matmul(take(x, order, 0), weights, offsets), argsort(order), 0));
}

// The same, by running every expert on every row.
Tensor routed_densely(const Tensor& x, const Tensor& weights) {
  const Tensor chosen = argmax(slice(x, 1, 0, weights.size(0)), 1);
  return sin(squeeze(gather(matmul(x, weights), 0, reshape(chosen, {1, -1, 1})), 0));
}

using Layer = Tensor (*)(const Tensor&, const Tensor&);

auto gradient_through(Layer layer) {
  return [layer](const Tensor& x, const Tensor& w) {
    Tensor y = x;
    for (int i = 0; i < 4; ++i) y = layer(y, w);
    return grad(sum(y), w);
  };
}

class GroupedMatmul : public testing::Test {
 protected:
  const Tensor x = wavy_f32({96, 8}, 0);
  const Tensor w = wavy_f32({3, 8, 8}, 1);
  const Values expected = values(gradient_through(routed_densely)(x, w));
};

TEST_F(GroupedMatmul, GivesTheSameUnderTheLeastBudget) {
  const auto function = gradient_through(routed);
  const Values free = values(compile(function)(x, w));
  EXPECT_THAT(free, near(expected, 1e-3));
  const CompileOptions squeezed{.memory_budget = least_budget(function, {}, x, w)};
  EXPECT_EQ(values(compile(function, squeezed)(x, w)), free);
}

TEST_F(GroupedMatmul, RunsInAScan) {
  auto step = compile([](const Tensor& first, const Tensor& weights) {
    const auto body = [&](const Tensor& y, const Tensor& /*i*/) {
      return std::pair(routed(y, weights), sum(y));
    };
    return grad(sum(scan(body, first, arange(4)).first), weights);
  });
  EXPECT_THAT(values(step(x, w)), near(expected, 1e-3));
}

TEST_F(GroupedMatmul, RoundsAsAMatmulDoesInBf16) {
  const auto in_bf16 = [&](Layer layer) {
    auto step =
        compile([layer](const Tensor& a, const Tensor& b) { return grad(sum(layer(a, b)), b); },
                {.precision = DType::bf16});
    return values(step(x, w));
  };
  EXPECT_THAT(in_bf16(routed), near(in_bf16(routed_densely), 1e-4));
}

TEST_F(GroupedMatmul, FailsOnBadOffsetsAndChangesNothing) {
  Parameter weights(w);
  auto step = compile([&](const Tensor& offsets) {
    weights = weights - grad(sum(grouped_matmul(x, weights, offsets)), weights);
  });
  using Ends = std::vector<std::int64_t>;
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  for (const Ends& ends : {Ends{9, 8, 96}, {-1, 8, 96}, {1, 8, 97}, {kMost, -kMost, 0}}) {
    EXPECT_THAT([&] { step(tensor(ends, {3})); }, fails_with("must be from 0 to 96"));
    EXPECT_EQ(values(weights), values(w));
  }
}

TEST_F(GroupedMatmul, NamesWhatIsWrongWithItsOperands) {
  EXPECT_THAT([&] { grouped_matmul(w, w, arange(3)); }, fails_with("one must be a matrix"));
  EXPECT_THAT([&] { grouped_matmul(x, x, arange(3)); }, fails_with("cannot multiply"));
  EXPECT_THAT([&] { grouped_matmul(x > 0, w, arange(3)); }, fails_with("floating-point"));
  EXPECT_THAT([&] { grouped_matmul(x, w, arange(4)); }, fails_with("one integer for each group"));
  EXPECT_THAT([&] { topk(x, 9); }, fails_with("must be from 0 to 8"));
}

}  // namespace
}  // namespace gradatim
