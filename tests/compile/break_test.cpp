// Graph breaks, what decides them, and the ways to see a value without one.
#include <gradatim/gradatim.h>

#include <sstream>

#include "base/version.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Each as "reason xCOUNT FILE:LINE".
std::vector<std::string> breaks_of(const auto& step) {
  std::vector<std::string> lines;
  for (const GraphBreak& b : step.report().breaks) {
    lines.push_back(b.reason + " x" + std::to_string(b.count) + " " + b.file + ":" +
                    std::to_string(b.line));
  }
  return lines;
}

TEST(Break, KeepsResultsAndGradientsAndIsListed) {
  auto step = compile([](const Tensor& x) {
    Tensor y = x;
    while (y.item<float>() < 20) y = y * x;
    return std::pair{y, grad(y, x)};
  });
  const std::string line = line_here(-3);
  const auto [y, slope] = step(scalar(3.0F));
  EXPECT_EQ(values(stack({y, slope}, 0)), (Values{27, 27}));
  EXPECT_THAT(breaks_of(step), ElementsAre("a value is read x3 " + line));
  std::ostringstream text;
  text << step.report();
  EXPECT_THAT(text.str(), HasSubstr("a value is read, 3 times at " + line));
}

TEST(Break, KeepsGradientsThroughAPureCall) {
  const auto cube = assume_pure([](const Tensor& x) { return x * square(x); });
  auto step = compile([&](const Tensor& x) {
    const Tensor y = cube(x);
    return grad(y * y.item<float>(), x);
  });
  EXPECT_EQ(values(step(scalar(2.0F))), Values{96});
}

TEST(Break, IsAnErrorWithFullgraphHoweverTheValueIsRead) {
  Buffer calls(scalar(0));
  const auto expect_refused = [&](auto read, const std::string& line) {
    auto step =
        compile([&](const Tensor& x) { read(Tensor(calls = calls + 1) * x); }, {.fullgraph = true});
    EXPECT_THAT([&] { step(scalar(1.0F)); }, AllOf(fails_with("graph break"), fails_with(line)));
  };
  expect_refused([](const Tensor& x) { x.item<float>(); }, line_here());
  expect_refused([](const Tensor& x) { x.to_vector<float>(); }, line_here());
  expect_refused([](const Tensor& x) { evaluate(x); }, line_here());
  std::ostringstream text;
  expect_refused([&](const Tensor& x) { text << x; }, line_here());
  EXPECT_EQ(values(calls), Values{0});
}

struct Caching : nn::Module<Caching> {
  Tensor last;
  void fields(auto& /*visit*/) {}
  Tensor forward(const Tensor& x) { return 2 * (last = exp(x)); }
};
const std::string kCachingLine = line_here(-2);

TEST(Break, ATensorInAPlainAttributeIsReported) {
  Caching module;
  const auto function = [&](const Tensor& x) { return module(x); };
  auto step = compile(function);
  step(scalar(0.0F));
  EXPECT_THAT(breaks_of(step),
              ElementsAre(AllOf(HasSubstr("plain attribute"), HasSubstr(kCachingLine))));
  EXPECT_EQ(values(module.last), Values{1});
  auto strict = compile(function, {.fullgraph = true});
  EXPECT_THAT([&] { strict(scalar(0.0F)); }, fails_with(kCachingLine));
  EXPECT_THAT([&] { strict.prepare(scalar(0.0F)); }, fails_with(kCachingLine));
}

TEST(Break, StateMadeInTheStepIsNone) {
  std::optional<nn::Linear> layer;
  auto step = compile([&](const Tensor& x) { return (layer ? *layer : layer.emplace(2, 2))(x); },
                      {.fullgraph = true});
  EXPECT_EQ(values(step(ones({2}))), values(step(ones({2}))));
}

TEST(Recompilation, SaysWhatChanged) {
  auto step = compile([](const Tensor& x, double k, bool more) {
    const Tensor y = exp(x) * k;
    return more ? tanh(y) : y;
  });
  const std::string line = line_here(-3);
  step(ones({2}), 2, false);
  step(ones({3}), 2, false);
  step(ones({3}), 4, false);
  step(ones({3}), 4, true);
  EXPECT_THAT(step.report().recompilations,
              ElementsAre("exp gets f32[3] where it got f32[2], at " + line,
                          AllOf(HasSubstr("value=4.0] has replaced"), HasSubstr(line)),
                          HasSubstr("tanh is new")));
}

TEST(Recompilation, TheCacheAndTheListAreBounded) {
  auto step = compile([](int k) { return full({}, k); });
  for (int k = 0; k <= 64; ++k) step(k);
  step(1);
  EXPECT_EQ(step.report().compilations, 65);
  step(0);
  EXPECT_EQ(step.report().compilations, 66);
  EXPECT_EQ(step.report().recompilations.size(), 8);
}

// ---- enable and disable

struct Pair : nn::Module<Pair> {
  nn::Linear first{2, 3}, second{3, 1};
  void fields(auto& visit) {
    visit("first", first);
    visit("second", second);
  }
};

struct Outcome {
  Values results;
  std::vector<std::string> order, breaks;
  bool was_compiling = false;
};

Outcome run_with_helper(auto gate) {
  manual_seed(1);
  Pair model;
  Outcome outcome;
  const auto helper = gate([&](nn::ModuleBase& module) {
    outcome.was_compiling = compiler::is_compiling();
    for (const auto& [path, inner] : module.named_modules()) outcome.order.push_back(path);
    Tensor penalty = zeros({});
    for (const Parameter* parameter : module.parameters())
      penalty = penalty + sum(square(*parameter));
    return penalty;
  });
  auto step = compile([&](const Tensor& x) {
    const Tensor loss = sum(model.second(model.first(x))) + helper(model);
    return concat({reshape(loss, {1}), reshape(grad(loss, model.first.weight), {-1})}, 0);
  });
  outcome.results = values(step(ones({2})));
  outcome.breaks = breaks_of(step);
  return outcome;
}

TEST(Gates, AHelperBreaksTheGraphOnlyWhenDisabled) {
  const Outcome plain = run_with_helper([](auto helper) { return helper; });
  EXPECT_THAT(plain.order, ElementsAre("", "first", "second"));
  const auto expect = [&](const Outcome& outcome, bool enabled) {
    EXPECT_THAT(outcome.results, near(plain.results));
    EXPECT_EQ(outcome.order, plain.order);
    EXPECT_EQ(outcome.was_compiling, enabled);
    if (enabled) {
      EXPECT_THAT(outcome.breaks, IsEmpty());
    } else {
      EXPECT_THAT(outcome.breaks,
                  ElementsAre(HasSubstr("disabled function is called x1 " __FILE__)));
    }
  };
  expect(plain, true);
  expect(run_with_helper([](auto helper) { return compiler::disable(helper); }), false);
  expect(run_with_helper([](auto helper) { return compiler::enable(helper); }), true);
  const std::string now(version());
  for (const auto& [minimum, enabled] : std::vector<std::pair<std::string, bool>>{
           {"0.0.9", true}, {now, true}, {now + ".1", false}, {"99", false}}) {
    expect(run_with_helper([&](auto helper) { return compiler::enable(helper, minimum); }),
           enabled);
  }
  EXPECT_FALSE(compiler::is_compiling());
}

TEST(Gates, ReadsInADisabledFunctionAreOneBreakAndItsStoresWaitForTheStep) {
  Buffer seen(scalar(0.0F));
  const auto helper =
      compiler::disable([&](const Tensor& x) { seen = seen + x.item<float>() + x.item<float>(); });
  auto step = compile([&](const Tensor& x) {
    helper(x + 1);
    check(x > 0, "positive");
  });
  step(scalar(1.0F));
  EXPECT_THAT(breaks_of(step), ElementsAre(HasSubstr("x1")));
  EXPECT_THAT([&] { step(scalar(-2.0F)); }, fails_with("positive"));
  EXPECT_EQ(values(seen), Values{4});
  EXPECT_THAT([&] { compile(helper, {.fullgraph = true})(ones({})); }, fails_with("graph break"));
  EXPECT_THAT([&] { assume_pure(helper)(ones({})); }, fails_with("calls a disabled function"));
}

TEST(Gates, WrapMutableFunctionsAndReferences) {
  Parameter w(ones({}));
  const auto count = compiler::disable([n = 0]() mutable { return ++n; });
  const auto find = compiler::enable([&]() -> Parameter& { return w; });
  EXPECT_EQ(count() + count(), 3);
  EXPECT_EQ(&find(), &w);
}

TEST(Gates, VersionsCompareAsNumbers) {
  EXPECT_GT(parse_version("2.10"), parse_version("2.9"));
  EXPECT_GT(parse_version("2.9.1"), parse_version("2.9"));
  EXPECT_EQ(parse_version("2.9.0"), parse_version("2.9"));
  for (const char* text : {"v2", "2.", ".2", "2..1", "2.x", "-1", "99999999999999999999"}) {
    EXPECT_THAT([&] { compiler::enable([] {}, text); }, fails_with("must be numbers and dots"));
  }
}

// ---- Observing

TEST(Observe, PrintsInOrderOnEveryCallWithNoBreak) {
  const auto inner = assume_pure([](const Tensor& x) { debug_print("{}", transpose(x)); });
  const auto function = [&](const Tensor& x) {
    debug_print("sum", sum(x));
    inner(x);
    inner(x);
  };
  const Tensor x = tensor({1, 2, 3, 4}, {2, 2});
  const std::string once =
      "sum: i64[] {10}\n{}: i32[2,2] {1, 3, 2, 4}\n{}: i32[2,2] {1, 3, 2, 4}\n";
  EXPECT_EQ(printed_by([&] { function(x); }), once);
  for (const bool record_once : {false, true}) {
    auto step = compile(function, {.fullgraph = true, .record_once = record_once});
    EXPECT_EQ(printed_by([&] { step(x), step(x); }), once + once);
  }
}

TEST(Observe, AFailedCheckNamesItsLineAndWritesNoState) {
  Buffer total(zeros({20'000}));
  const auto guard = assume_pure([](const Tensor& x) { check(x < 2.5, "too large"); });
  const std::string line = line_here(-1);
  auto step = compile(
      [&] {
        total = total + 1;
        guard(total.value());
      },
      {.fullgraph = true});
  step();
  step();
  EXPECT_THAT([&] { step(); }, fails_with("check failed: too large\n  at " + line));
  EXPECT_THAT(values(total), testing::Each(2));
  EXPECT_THAT([&] { guard(scalar(3.0F)); }, fails_with(line));
  EXPECT_THAT([] { check(ones({}), ""); }, fails_with("must be bool"));
}

// ---- NaN

TEST(NanCheck, NamesTheFirstOpWithItsScopeAndLine) {
  Buffer calls(scalar(0));
  const auto root = assume_pure([](const Tensor& x) { return sqrt(x); });
  const std::string line = line_here(-1);
  auto step = compile(
      [&](const Tensor& x) {
        calls = calls + 1;
        const auto scope = trace_scope("head");
        return grad(sum(root(x) * x), x);
      },
      {.check_nan = true});
  EXPECT_THAT(values(step(tensor({4.0F, 1.0F}))), near({3, 1.5}));
  EXPECT_THAT([&] { step(tensor({4.0F, -1.0F})); },
              fails_with("sqrt made a NaN\n  at " + line + ", in head"));
  EXPECT_THAT([&] { step(tensor({4.0F, 0.0F})); },
              fails_with("div made a NaN\n  at " + line + ", in head (backward)"));
  EXPECT_THAT([&] { step(tensor({4.0F, kNaN})); }, fails_with("an argument with a NaN"));
  EXPECT_EQ(values(calls), Values{1});
}

TEST(NanCheck, PassesANaNThatWhereLeavesOut) {
  auto step =
      compile([](const Tensor& x) { return where(x > -2, 0, log(x)); }, {.check_nan = true});
  EXPECT_EQ(values(step(scalar(-1.0F))), Values{0});
  EXPECT_THAT([&] { step(scalar(-3.0F)); }, fails_with("log made a NaN"));
}

TEST(Break, AKeptTensorMayNotWaitOnBorrowedMemory) {
  const std::vector<float> memory = {1};
  Tensor kept;
  auto step = compile([&](const Tensor& x) { kept = x * 2; });
  EXPECT_THAT([&] { step(borrow(memory, {1})); }, fails_with("from borrowed memory"));
}

}  // namespace
}  // namespace gradatim
