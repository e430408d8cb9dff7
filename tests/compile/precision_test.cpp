#include "ir/interpreter.h"
#include "ir/text.h"
#include "support/budget.h"
#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

constexpr CompileOptions kBf16{.precision = DType::bf16};

Tensor rounded(const Tensor& x) { return astype(astype(x, DType::bf16), DType::f32); }

// The length of the difference, relative to that of `expected`.
double distance(const Values& actual, const Values& expected) {
  double difference = 0;
  double length = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference = std::hypot(difference, actual.at(i) - expected[i]);
    length = std::hypot(length, expected[i]);
  }
  return difference / length;
}

Tensor tokens() { return reshape(remainder(arange(32) * arange(32) + arange(32), 19), {2, 16}); }

// Each parameter's gradient.
std::vector<Values> gradients_of(nn::CausalLM& model, CompileOptions options,
                                 bool is_squeezed = false) {
  const auto function = [&](const Tensor& ids) {
    std::vector<Tensor> parts;
    for (const Gradient& part : grad(model.loss(ids, ids), model)) parts.push_back(part.value);
    return parts;
  };
  if (is_squeezed) options.memory_budget = least_budget(function, options, tokens());
  std::vector<Values> gradients;
  for (const Tensor& part : compile(function, options)(tokens())) {
    EXPECT_EQ(part.dtype(), DType::f32);
    gradients.push_back(values(part));
  }
  return gradients;
}

TEST(Precision, RoundsWhereTheManualSaysAndAsTheInterpreterDoes) {
  const Tensor x = wavy_f32({6, 8});
  const Tensor w = wavy_f32({8, 5}, 1);
  auto step = compile(
      [](const Tensor& a, const Tensor& b) { return grad(sum(sin(matmul(a, b))), b); }, kBf16);
  const Values found = values(step(x, w));

  const Tensor y = rounded(matmul(rounded(x), rounded(w)));
  EXPECT_THAT(found, near(values(matmul(transpose(rounded(x), 0, 1), rounded(cos(y))))));

  const ir::Graph graph = ir::parse(step.ir("optimized"));
  std::vector<ir::Array> inputs;
  for (const ir::Value input : graph.inputs()) {
    ir::Array& array = inputs.emplace_back(ir::Array::of(graph.type(input)));
    const Values given = values(array.type.shape == x.shape() ? x : w);
    for (std::int64_t i = 0; i < std::ssize(given); ++i) array.set_real(i, given[i]);
  }
  const ir::Array meant = ir::interpret(graph, inputs).front();
  for (std::int64_t i = 0; i < std::ssize(found); ++i) EXPECT_NEAR(found[i], meant.real(i), 1e-6);
}

TEST(Precision, HoldsAtAGraphBreakAndIsNotSharedWithF32) {
  const Tensor x = wavy_f32({8});
  std::vector<float> read;
  for (const DType precision : {DType::f32, DType::bf16}) {
    compile(
        [&](const Tensor& a) {
          read.push_back(matmul(a, a).item<float>());
          return a;
        },
        {.precision = precision})(x);
  }
  EXPECT_EQ(read[1], rounded(matmul(rounded(x), rounded(x))).item<float>());
  EXPECT_NE(read[1], read[0]);
}

TEST(Precision, MustBeF32OrBf16) {
  EXPECT_THAT([] { ExportedStep({.precision = DType::f16}); },
              fails_with("precision is f16, but must be f32 or bf16"));
}

// Square, with two values in each row and column that are not zero.
Tensor sparse_weights(std::int64_t n) {
  std::vector<float> weights = wavy({n, n}, 1).to_vector<float>();
  for (std::int64_t i = 0; i < n * n; ++i) {
    if ((i / n + i % n) % (n / 2) != 0) weights[i] = 0;
  }
  return tensor(weights, {n, n});
}

// The wide one is large enough for a processor with bf16 instructions to use them in the loop.
class Bf16Scan : public testing::TestWithParam<std::int64_t> {};

TEST_P(Bf16Scan, IsItsLoop) {
  const std::int64_t n = GetParam();
  const auto gradient = [&](bool scans, const Tensor& weights, CompileOptions options) {
    options.threads = 1;
    const auto function = [&](const Tensor& xs, const Tensor& w) {
      const auto cell = [&](const Tensor& h, const Tensor& x) {
        const Tensor next = tanh(matmul(x, w) + matmul(h, w));
        return std::pair{next, next};
      };
      Tensor h = zeros({n / 2, n});
      if (scans) return grad(sum(scan(cell, h, xs).first), w);
      for (const Tensor& x : chunk(xs, 5, 0)) h = cell(h, squeeze(x, 0)).first;
      return grad(sum(h), w);
    };
    return values(compile(function, options)(wavy_f32({5, n / 2, n}), weights));
  };
  const Tensor dense = wavy_f32({n, n}, 1) * (8.0 / 3) / n;
  EXPECT_LT(distance(gradient(true, dense, kBf16), gradient(true, dense, {})), 0.02);

  // A wide scan and its loop may multiply with different kernels, whose order of summation would
  // decide some roundings to bf16. A sum of two exact terms is the same in any order.
  const Tensor w = n > 8 ? sparse_weights(n) : dense;
  EXPECT_LT(distance(gradient(true, w, kBf16), gradient(false, w, kBf16)), 1e-6);
}

INSTANTIATE_TEST_SUITE_P(Precision, Bf16Scan, testing::Values(8, 336));

class InBf16 : public testing::TestWithParam<Family> {};

TEST_P(InBf16, EveryGradientIsNearThatOfF32) {
  const auto model = small_model(GetParam());
  const std::vector<Values> exact = gradients_of(*model, {});
  const std::vector<Values> found =
      gradients_of(*model, {.check_nan = true, .precision = DType::bf16});
  for (std::size_t i = 0; i < exact.size(); ++i) {
    EXPECT_GT(distance(found.at(i), exact[i]), 1e-4) << i;
    EXPECT_LT(distance(found.at(i), exact[i]), 0.05) << i;
  }
}

TEST_P(InBf16, RecomputingChangesNoBit) {
  const auto model = small_model(GetParam());
  const std::vector<Values> expected = gradients_of(*model, kBf16);
  EXPECT_EQ(gradients_of(*model, kBf16, /*is_squeezed=*/true), expected);
  nn::mark_checkpointed_modules(*model, {layer_class(GetParam())});
  EXPECT_EQ(gradients_of(*model, kBf16), expected);
}

// The residual stream and the loss stay f32.
TEST_P(InBf16, SavesAThirdFewerBytes) {
  for (const bool scan_layers : {false, true}) {
    const auto model = small_model(GetParam(), scan_layers);
    const auto saved_bytes = [&](const CompileOptions& options) {
      auto step = compile(
          [&](const Tensor& ids) { return grad(model->loss(ids, ids), *model)[0].value; }, options);
      step.prepare(tokens());
      double bytes = 0;
      for (const Activation& value : step.report().saved) bytes += static_cast<double>(value.bytes);
      return bytes;
    };
    EXPECT_THAT(saved_bytes(kBf16) / saved_bytes({}), testing::DoubleNear(0.62, 0.04));
  }
}

INSTANTIATE_TEST_SUITE_P(Precision, InBf16, testing::Values(Family::llama, Family::gpt2));

}  // namespace
}  // namespace gradatim
