// Three checks of every case, which between them tie compiled code to something independent:
// the recorded ops give the right values, their gradients are those of the values, and compiling
// changes neither.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "backends/cpu/passes/spec.h"
#include "base/files.h"
#include "ir/verify.h"
#include "ops/case.h"
#include "oracle/compare.h"
#include "oracle/dice.h"
#include "oracle/xla.h"
#include "passes/pipeline.h"

namespace gradatim::ops {

void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }

namespace {

using oracle::Dice;
using oracle::Trial;
using Function = std::function<Tensor(const Tensors&)>;

// From here on a tensor may be split between threads.
constexpr std::int64_t kLarge = 10'000;

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    for (const auto group :
         {source_cases, pointwise_cases, reduction_cases, product_cases, einsum_cases, window_cases,
          spatial_cases, movement_cases, composite_cases, sorting_cases, grouped_cases,
          formula_cases, linalg_cases}) {
      std::ranges::move(group(), std::back_inserter(all));
    }
    return all;
  }();
  return cases;
}

Arrays fill(const Signature& signature, DType dtype, Dice& dice) {
  Arrays arrays;
  for (const Arg& arg : signature) {
    arrays.push_back(dice.array({arg.dtype.value_or(dtype), arg.shape}, arg.low, arg.high));
  }
  return arrays;
}

Tensors to_tensors(const Arrays& arrays) {
  Tensors tensors;
  for (const Array& array : arrays) tensors.push_back(oracle::to_tensor(array));
  return tensors;
}

std::string describe(const Arrays& arguments) {
  std::string text = "arguments";
  for (const Array& argument : arguments) text += " " + to_string(argument.type);
  return text;
}

Array interpret(const Function& op, const Arrays& arguments) {
  const Tensors x = to_tensors(arguments);
  return oracle::run_interpreted(oracle::record(x, {op(x)}))[0];
}

Tensor noise_like(const Tensor& x, Dice& dice) {
  return oracle::to_tensor(dice.array({x.dtype(), x.shape()}, -1, 1));
}

Tensors floating(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& x) { return !is_floating(x.dtype()); });
  return tensors;
}

// The op's result, and its gradient for each floating-point argument under a random cotangent.
Trial with_gradients(const Case& c, const Arrays& arguments, Dice& dice) {
  const Tensors x = to_tensors(arguments);
  Tensors outputs = {c.op(x)};
  if (is_floating(outputs[0].dtype()) && !floating(x).empty()) {
    const Tensors gradients =
        vjp(outputs, floating(x), {noise_like(outputs[0], dice)}, {.allow_unused = true});
    outputs.insert(outputs.end(), gradients.begin(), gradients.end());
  }
  return oracle::record(x, outputs);
}

bool is_large(const ir::Graph& graph) {
  for (ir::Value value = 0; value < graph.value_count(); ++value) {
    if (graph.type(value).numel() >= kLarge) return true;
  }
  return std::ranges::any_of(graph.ops(),
                             [](const ir::Op& op) { return op.body && is_large(op.body->graph); });
}

class Op : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override { manual_seed(1); }

  const Case& c = GetParam();
  Dice dice{1};
};

// ---- Values

void expect_close(const Array& actual, const Reals& expected) {
  const DType dtype = actual.type.dtype;
  const double tolerance = dtype == DType::f64 ? 1e-11 : dtype == DType::f32 ? 1e-5 : 0;
  ASSERT_EQ(actual.type.numel(), std::ssize(expected));
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    if (std::isnan(expected[i])) {
      ASSERT_TRUE(std::isnan(actual.real(i))) << "element " << i << " is " << actual.real(i);
    } else if (actual.real(i) != expected[i]) {
      ASSERT_TRUE(std::isfinite(expected[i])) << "element " << i << " is " << actual.real(i);
      ASSERT_NEAR(actual.real(i), expected[i], tolerance * (1 + std::abs(expected[i])))
          << "element " << i;
    }
  }
}

void expect_moments(const Reals& sample, const Moments& expected) {
  const auto count = static_cast<double>(sample.size());
  double mean = 0;
  double variance = 0;
  for (const double x : sample) mean += x / count;
  for (const double x : sample) variance += (x - mean) * (x - mean) / count;
  // Five standard errors, for a kurtosis of up to 5.
  EXPECT_NEAR(mean, expected.mean, 5 * std::sqrt(expected.variance / count));
  EXPECT_NEAR(variance, expected.variance, 5 * expected.variance * std::sqrt(4 / count));
}

TEST_P(Op, HasTheRightValues) {
  ASSERT_TRUE(c.reference || !c.examples.empty() || c.moments);
  for (const Example& example : c.examples) {
    SCOPED_TRACE("example with " + describe(example.arguments));
    const Array actual = interpret(c.op, example.arguments);
    EXPECT_EQ(to_string(actual.type), to_string(example.result.type));
    expect_close(actual, reals(example.result));
  }
  if (c.moments) {
    expect_moments(reals(interpret(c.op, fill(c.signatures.back(), DType::f32, dice))), *c.moments);
  }
  if (!c.reference) return;
  // A reference computes in f64, so it speaks for the widest dtypes.
  DTypes widest;
  if (is_floating(c.dtypes[0])) widest.push_back(DType::f64);
  if (std::ranges::count(c.dtypes, DType::i64) > 0) widest.push_back(DType::i64);
  for (const DType dtype : widest) {
    for (const Signature& signature : c.signatures) {
      if (dtype == DType::i64 && &signature != &c.signatures.front()) break;
      const Arrays arguments = fill(signature, dtype, dice);
      SCOPED_TRACE(describe(arguments));
      expect_close(interpret(c.op, arguments), c.reference(arguments));
    }
  }
}

// ---- Gradients

// Compares the gradient of `loss` for each argument with a central difference along a random
// direction. The graph is recorded once, so a random op draws alike at both ends.
void expect_gradients_match_differences(const Tensors& x, const Tensor& loss, Dice& dice) {
  constexpr double kStep = 1e-6;
  const Trial forward = oracle::record(x, {loss});
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (x[i].dtype() != DType::f64 || x[i].numel() == 0) continue;
    const Array direction = dice.array(forward.inputs[i].type, -1, 1);
    const auto loss_at = [&](double step) {
      Trial moved = forward;
      Array& input = moved.inputs[i];
      for (std::int64_t k = 0; k < x[i].numel(); ++k) {
        input.set_real(k, input.real(k) + (step * direction.real(k)));
      }
      return oracle::run_interpreted(moved)[0].real(0);
    };
    const double here = loss_at(0);
    // As for the variance of one number: there is no slope to measure.
    if (std::isnan(here)) return;
    const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
    const Array gradient =
        oracle::run_interpreted(oracle::record(x, {grad(loss, x[i], {.allow_unused = true})}))[0];
    double predicted = 0;
    for (std::int64_t k = 0; k < x[i].numel(); ++k) {
      predicted += gradient.real(k) * direction.real(k);
    }
    EXPECT_NEAR(predicted, slope, (1e-6 * std::abs(slope)) + (1e-8 * (1 + std::abs(here))))
        << "for argument " << i;
  }
}

Tensor projection(const Tensor& y, Dice& dice) { return sum(y * noise_like(y, dice)); }

using Differentiable = Op;

TEST_P(Differentiable, MatchesFiniteDifferences) {
  for (const Signature& signature : c.signatures) {
    const Arrays arguments = fill(signature, DType::f64, dice);
    SCOPED_TRACE(describe(arguments));
    const Tensors x = to_tensors(arguments);
    const Tensor y = c.op(x);
    if (is_large(oracle::record(x, {y}).graph)) continue;
    const Tensor loss = projection(y, dice);
    expect_gradients_match_differences(x, loss, dice);

    SCOPED_TRACE("second order");
    Tensor of_gradients = zeros({}, DType::f64);
    for (const Tensor& gradient : grad(loss, floating(x), {.allow_unused = true})) {
      of_gradients = of_gradients + projection(gradient, dice);
    }
    expect_gradients_match_differences(x, of_gradients, dice);
  }
}

std::vector<Case> differentiable_cases() {
  std::vector<Case> cases = all_cases();
  std::erase_if(cases, [](const Case& c) {
    if (!c.finite_differences || !is_floating(c.dtypes[0])) return true;
    Dice dice(0);
    return c.op(to_tensors(fill(c.signatures[0], DType::f64, dice))).dtype() != DType::f64;
  });
  return cases;
}

// ---- Compiled code

void expect_compiles_faithfully(const Trial& trial) {
  ir::verify(trial.graph);
  oracle::Results checked;
  for (const int threads : is_large(trial.graph) ? std::vector{1, 2, 3} : std::vector{2}) {
    oracle::Results results = oracle::run_compiled(trial, threads);
    if (std::ranges::equal(results, checked, {}, &Array::bytes, &Array::bytes)) continue;
    const std::optional<std::string> mismatch = oracle::find_mismatch(trial, results);
    ASSERT_FALSE(mismatch) << "With " << threads << " threads, " << *mismatch;
    checked = std::move(results);
  }
}

void for_each_trial(const Case& c, Dice& dice, void (*expect)(const Trial&)) {
  const auto check = [&](const Arrays& arguments) {
    SCOPED_TRACE(describe(arguments));
    expect(with_gradients(c, arguments, dice));
  };
  for (const Signature& signature : c.signatures) check(fill(signature, c.dtypes[0], dice));
  for (const Example& example : c.examples) check(example.arguments);
  const Signature& first = c.signatures[0];
  for (const DType dtype : c.dtypes) {
    Arrays arguments = fill(first, dtype, dice);
    if (dtype != c.dtypes[0]) check(arguments);
    if (!c.special_values) continue;
    // A few leave most sums finite, and many meet one another.
    for (const double share : {0.01, 0.6}) {
      SCOPED_TRACE("with special values");
      for (std::size_t i = 0; i < first.size(); ++i) {
        if (!first[i].dtype) dice.add_special_values(arguments[i], share);
      }
      check(arguments);
    }
  }
}

TEST_P(Op, CompilesFaithfully) { for_each_trial(c, dice, expect_compiles_faithfully); }

TEST_P(Op, AgreesInXla) {
  if (!oracle::has_xla()) GTEST_SKIP();
  for_each_trial(c, dice, [](const Trial& trial) {
    const auto [results, ok] = oracle::run_in_xla(trial);
    ASSERT_TRUE(ok);
    const std::optional<std::string> mismatch = oracle::find_mismatch(trial, results);
    ASSERT_FALSE(mismatch) << *mismatch;
  });
}

std::string test_name(const testing::TestParamInfo<Case>& info) {
  std::string name = info.param.name;
  std::ranges::replace(name, '/', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(, Op, testing::ValuesIn(all_cases()), test_name);
INSTANTIATE_TEST_SUITE_P(, Differentiable, testing::ValuesIn(differentiable_cases()), test_name);

// ---- The table is complete

TEST(Cases, CoverEveryKindOfOp) {
  // These are no functions of ops.h. The fuzzer and tests/compile cover them.
  using enum ir::OpKind;
  std::set seen = {call,
                   store,
                   check,
                   print,
                   scan,
                   parallel,
                   stack,
                   checkpoint,
                   optimization_barrier,
                   redirect_gradient};
  Dice dice(0);
  for (const Case& c : all_cases()) {
    const Trial trial = with_gradients(c, fill(c.signatures[0], c.dtypes[0], dice), dice);
    for (const ir::Op& op : trial.graph.ops()) seen.insert(op.kind);
    if (seen.contains(ir::OpKind::fusion)) continue;
    const ir::Graph fused = passes::form_kernels(passes::optimize(trial.graph, cpu::device_spec(1)),
                                                 cpu::device_spec(1));
    for (const ir::Op& op : fused.ops()) seen.insert(op.kind);
  }
  for (int i = 0; i < ir::kOpKindCount; ++i) {
    const auto kind = static_cast<ir::OpKind>(i);
    // tests/sharding has those between ranks.
    EXPECT_TRUE(seen.contains(kind) || needs_ranks(kind)) << info(kind).name;
  }
}

TEST(Cases, CoverEveryNamedFunctionInTheHeader) {
  std::set<std::string> names;
  for (const Case& c : all_cases()) names.insert(c.name.substr(0, c.name.find('/')));
  std::istringstream header(read_file(GRADATIM_OPS_HEADER));
  int functions = 0;
  for (std::string line; std::getline(header, line);) {
    if (!line.starts_with("Tensor ") && !line.starts_with("std::vector<Tensor> ")) continue;
    const std::size_t start = line.find(' ') + 1;
    const std::string name = line.substr(start, line.find('(') - start);
    EXPECT_TRUE(name.starts_with("operator") || names.contains(name)) << name;
    ++functions;
  }
  EXPECT_GT(functions, 0);
}

}  // namespace
}  // namespace gradatim::ops
