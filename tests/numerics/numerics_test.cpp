// Long sums, long loops, empty batches and subnormals, on the device under test.
#include <gradatim/gradatim.h>

#include <algorithm>

#include "oracle/trial.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using Tensors = std::vector<Tensor>;

auto compile_for_device(auto function) {
  return compile(std::move(function), {.device = oracle::test_device()});
}

bool has_subnormal(const Tensor& x) {
  return std::ranges::any_of(floats(x), [](float v) { return std::fpclassify(v) == FP_SUBNORMAL; });
}

// Equal terms round the same way each time, which is the worst case.
TEST(LongProducts, SumAsExactlyAsShortOnes) {
  constexpr std::int64_t kLength = 1000003;
  auto products = compile_for_device([](const Tensor& a, const Tensor& b) {
    const Tensor row = select(b, 0, 0);
    return Tensors{matmul(select(a, 0, 0), row), matmul(a, row), matmul(row, transpose(a)),
                   matmul(a, transpose(b)), einsum("ij,ij->", {a, b}) / 2};
  });
  const auto filled = [&](float value) {
    return tensor(std::vector(2 * kLength, value), {2, kLength});
  };
  const float exact = 0.3F * kLength;
  for (const Tensor& product : products(filled(1), filled(0.3F)))
    EXPECT_THAT(floats(product), Each(FloatNear(exact, exact * 2e-5F)));
}

TEST(LongProducts, MatchTheProductInF64) {
  auto products = compile_for_device([](const Tensor& a, const Tensor& b) {
    return std::pair{matmul(astype(a, DType::f32), astype(b, DType::f32)), matmul(a, b)};
  });
  const auto [narrow, wide] = products(wavy({3, 2, 9001}), wavy({3, 9001, 5}, 1));
  EXPECT_THAT(values(narrow), near(values(wide), 1e-3));
}

TEST(LoopWrites, TakeMemoryLinearInTheirLength) {
  const auto peak = [](std::int64_t length, bool reads_all) {
    auto step = compile_for_device([&](const Tensor& xs) {
      Tensor out = zeros_like(xs);
      Tensor h = slice(xs, 0, 0, 1);
      for (std::int64_t t = 0; t < length; ++t) {
        h = tanh(slice(xs, 0, t, t + 1) + (reads_all ? sum(out, 0, /*keep_dims=*/true) : h));
        out = concat({slice(out, 0, 0, t), h, slice(out, 0, t + 1, length)}, 0);
      }
      return grad(sum(square(out)), xs);
    });
    step(ones({length, 256}));
    return step.report().peak_bytes();
  };
  for (const bool reads_all : {false, true})
    EXPECT_LT(peak(48, reads_all), 6 * peak(12, reads_all)) << reads_all;
}

TEST(Subnormals, AreNoWeightsOfASoftmaxOrItsRelatives) {
  auto weights_of = compile_for_device([](const Tensor& scores) {
    const Tensor keys = reshape(scores, {1, -1, 1});
    const Tensor rows = ones_like(keys) * 2;
    const Tensor attended = sum(attention(ones({1, 1, 1}), keys, rows));
    const Tensor head = reshape(scores, {-1, 1});
    const Tensor label = zeros({1}, DType::i64);
    return Tensors{softmax(scores), grad(logsumexp(scores), scores), grad(attended, rows),
                   grad(cross_entropy(unsqueeze(scores, 0), label), scores),
                   grad(linear_cross_entropy(ones({1, 1}), head, label), head)};
  });
  const Tensors weights = weights_of(evaluate(-(arange(440) / 4)));
  for (const Tensor& each : weights) {
    EXPECT_FALSE(has_subnormal(each));
    EXPECT_NEAR(std::log(floats(each)[200] / floats(each)[100]), -25, 1e-4);
  }
  EXPECT_NEAR(std::log(floats(weights[0])[340] / floats(weights[0])[0]), -85, 1e-4);
}

TEST(Subnormals, KeepTheLogarithmOfASoftmaxFinite) {
  auto logs_of = compile_for_device([](const Tensor& scores, const Tensor& index) {
    const Tensor weights = softmax(scores);
    return Tensors{select(log(weights), 0, 1), log(select(weights, 0, 1)),
                   log(gather(weights, 0, index)), weights};
  });
  const Tensors logs = logs_of(tensor({0.F, -95.F}), tensor({1}));
  for (int i = 0; i < 3; ++i) EXPECT_THAT(floats(logs[i]), ElementsAre(FloatNear(-95, 1e-3F)));
  EXPECT_THAT(floats(logs[3]), ElementsAre(1, 0));
}

TEST(Subnormals, AreNoMomentsOfAnOptimizer) {
  Parameter a(ones({2}));
  Parameter b(ones({2}));
  AdamW adam({&a}, {.beta1 = 0.6, .beta2 = 0.6});
  SGD sgd({&b}, {.momentum = 0.6});
  ExportedStep exported;
  const auto update = [&](const Tensor& gradient) {
    adam.update({{&a, gradient}});
    sgd.update({{&b, gradient}});
  };
  exported.add("update", update, ones({2}));
  auto step = compile_for_device(update);
  step(tensor({1e-3F, 1e-20F}));
  for (int i = 0; i < 200; ++i) {
    step(zeros({2}));
    for (const TensorSpec& state : exported.state())
      ASSERT_FALSE(has_subnormal(exported.read_state(state.name)))
          << state.name << " in step " << i;
  }
}

TEST(EmptyBatch, LeavesBatchNormsStatisticsAlone) {
  nn::BatchNorm norm(2);
  auto step = compile_for_device([&](const Tensor& x) { return grad(sum(norm(x)), norm.weight); });
  EXPECT_THAT(floats(step(zeros({0, 2}))), ElementsAre(0, 0));
  EXPECT_THAT(floats(norm.running_mean), ElementsAre(0, 0));
  EXPECT_THAT(floats(norm.running_var), ElementsAre(1, 1));
}

}  // namespace
}  // namespace gradatim
