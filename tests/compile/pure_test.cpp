#include <gradatim/gradatim.h>

#include <map>
#include <thread>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Tensors = std::vector<Tensor>;

// A new recording runs the function twice: once to record it, and once to check it.
constexpr int kRunsPerRecording = 2;

TEST(Pure, IsRecordedOnceForEachSignature) {
  int runs = 0;
  const auto scaled = assume_pure([&runs](const Tensor& x, double factor) {
    ++runs;
    return x * factor;
  });
  EXPECT_EQ(values(scaled(scaled(tensor({1.0F}), 2.0), 2.0)), Values{4});
  EXPECT_EQ(runs, kRunsPerRecording);
  EXPECT_EQ(values(scaled(tensor({1.0F}), 3.0)), Values{3});
  EXPECT_EQ(values(scaled(tensor({1.0F, 2.0F}), 3.0)), (Values{3, 6}));
  EXPECT_EQ(values(scaled(tensor({5.0}), 3.0)), Values{15});
  EXPECT_EQ(runs, 4 * kRunsPerRecording);
}

TEST(Pure, ClosuresOfOneTypeKeepWhatTheyCaptured) {
  const auto make = [](double k) { return assume_pure([k](const Tensor& x) { return x * k; }); };
  EXPECT_EQ(values(make(2)(scalar(1.0F))), Values{2});
  EXPECT_EQ(values(make(3)(scalar(1.0F))), Values{3});
}

struct Labelled {
  Tensor value;
  std::optional<Tensor> extra;
  std::string label;
  void fields(auto& visit) {
    visit("value", value);
    visit("extra", extra);
    visit("label", label);
  }
};

TEST(Pure, TakesAndReturnsNestedTrees) {
  using Table = std::map<std::string, Tensors>;
  const auto function = assume_pure([](const Table& table, const std::pair<Labelled, int>& pair) {
    const Tensor total = table.at("a")[0] + table.at("a")[1] * pair.second;
    return std::tuple{Labelled{pair.first.value * total, total, pair.first.label + "!"},
                      Table{{"same", table.at("b")}}, 7};
  });
  for (const float k : {1.0F, 10.0F}) {
    const Tensor x = scalar(k);
    const auto [labelled, table, number] =
        function(Table{{"a", {x, scalar(2.0F)}}, {"b", {x}}}, std::pair{Labelled{x, {}, "hi"}, 3});
    EXPECT_EQ(values(*labelled.extra), Values{k + 6});
    EXPECT_EQ(labelled.label, "hi!");
    EXPECT_EQ(number, 7);
    EXPECT_EQ(values(grad(labelled.value + table.at("same")[0], x)), Values{2 * k + 7});
  }
}

TEST(Pure, TellsOneTensorPassedTwiceFromTwo) {
  const auto difference = assume_pure([](const Tensor& a, const Tensor& b) { return a - 2 * b; });
  const Tensor x = scalar(5.0F);
  EXPECT_EQ(values(grad(difference(x, x), x)), Values{-1});
  EXPECT_EQ(values(difference(x, scalar(1.0F))), Values{3});
}

// Wraps with `assume_pure`, or not at all.
template <bool IsPure>
auto wrap(auto function) {
  if constexpr (IsPure) {
    return assume_pure(function);
  } else {
    return function;
  }
}

template <bool IsPure>
Values nested_with_dropout() {
  manual_seed(3);
  const auto inner = wrap<IsPure>([](const Tensor& x) { return dropout(sin(x), 0.5); });
  const auto outer = wrap<IsPure>([&inner](const Tensor& x) {
    const Tensor noise = rand({32}, DType::f64);
    const Tensor first = inner(x * tensor({2.0}));
    return first + noise * inner(x);
  });
  auto step = compile([&](const Tensor& x) {
    const Tensor y = outer(outer(x));
    const Tensor slope = grad(sum(y), x);
    return stack({y, slope, grad(sum(square(slope)), x), inner(x)}, 0);
  });
  const Tensor x = wavy({32});
  const Tensor first = step(x);
  const Tensor second = step(x);
  return values(concat({first, second, unsqueeze(outer(x), 0)}, 0));
}

TEST(Pure, NestsDrawsAndDifferentiatesAsThePlainFunctionDoes) {
  EXPECT_THAT(nested_with_dropout<true>(), near(nested_with_dropout<false>(), 1e-12));
}

TEST(Pure, KeepsNoGradRegionsInsideAndOutside) {
  const auto function = assume_pure([](const Tensor& x) {
    Tensor u;
    {
      const NoGrad no_grad;
      u = 3 * x;
    }
    return u * x;
  });
  const Tensor x = scalar(2.0F);
  Tensor cut;
  {
    const NoGrad no_grad;
    cut = function(x);
  }
  EXPECT_EQ(values(grad(cut, x, {.allow_unused = true})), Values{0});
  EXPECT_EQ(values(grad(function(x), x)), Values{6});
}

TEST(Pure, KeepsACustomRule) {
  double slope = 5;
  const auto identity = custom_vjp(
      [](const Tensors& x) { return x; },
      [&](const Tensors&, const Tensors&, const Tensors& g) { return Tensors{g[0] * slope}; });
  const auto inner = assume_pure([&](const Tensor& x) { return 2 * identity({x})[0]; });
  const auto outer = assume_pure([&](const Tensor& x) { return inner(x) + x; });
  const Tensor x = scalar(1.0F);
  EXPECT_EQ(values(grad(outer(x), x)), Values{11});
  slope = 7;
  EXPECT_EQ(values(grad(outer(x), x)), Values{15});
}

TEST(Pure, GivesNoGradientToWhatOnlyAnUnusedResultNeeds) {
  Parameter a(scalar(1.0F));
  Parameter b(scalar(0.0F));
  const auto both =
      assume_pure([](const Tensor& x, const Tensor& y) { return std::pair{2 * x, log(y)}; });
  const Gradients gradients = grad(both(a, b).first, {&a, &b});
  ASSERT_EQ(gradients.size(), 1);
  EXPECT_EQ(gradients[0].parameter, &a);
}

TEST(Pure, MayTakeAGradientItself) {
  const auto slope = assume_pure([](Parameter& w) { return grad(square(w) * w, w); });
  for (const float value : {1.0F, 2.0F}) {
    Parameter w(scalar(value));
    EXPECT_EQ(values(slope(w)), Values{3 * value * value});
  }
}

template <bool IsPure>
Values gradients_across_the_boundary() {
  Parameter w(scalar(2.0));
  const Tensor x = scalar(3.0);
  const auto powers = wrap<IsPure>([](const Tensor& a) {
    const Tensor h = 2 * a;
    return std::array{h * h, h, h, a};
  });
  const auto nested = wrap<IsPure>([&](const Tensor& a) { return powers(a); });
  const auto slope = wrap<IsPure>([](const Tensor& y, const Tensor& a) { return grad(y * a, a); });
  const auto of_weight =
      wrap<IsPure>([](const Tensor& y, Parameter& p) { return grad(y, {&p}).at(0).value; });
  const auto inside = wrap<IsPure>([](const Tensor& a) {
    const Tensor h = a + 1;
    return grad(h * h * a, h);
  });
  const auto [y, h, twin, same] = nested(x);
  const Tensor loss = y + 5 * twin + 7 * same;
  const std::vector<Tensor> both = grad(loss, {h, x});
  Tensor returned;
  {
    const NoGrad no_grad;
    returned = powers(x)[3];
  }
  return values(
      stack({both[0], both[1], grad(loss, same), grad(grad(y, h), x), grad(returned * x, x),
             slope(x * x, x), slope(x, x), of_weight(w * x, w), grad(inside(x), x)},
            0));
}

TEST(Pure, GradientsBetweenItsResultsOrItsArgumentsAreThoseOfThePlainFunction) {
  EXPECT_EQ(gradients_across_the_boundary<true>(), gradients_across_the_boundary<false>());
}

template <bool IsPure>
Values penalty_gradients_for_a_result() {
  const auto inner = wrap<IsPure>([](const Tensor& a) {
    const Tensor h = a * a;
    return std::pair{h, h * h * h};
  });
  const auto outer = wrap<IsPure>([&](const Tensor& a) {
    const auto [h, y] = inner(a);
    return std::pair{h, y * h};
  });
  const Tensor x = scalar(2.0);
  const auto [h, y] = outer(x);
  const Tensor slope = grad(y, x);
  const Tensor curve = grad(square(slope), x);
  std::vector<Tensor> all = grad(y + square(slope), {h, x});
  all.insert(all.end(), {grad(curve, h), grad(curve, slope), grad(curve, x)});
  return values(stack(all, 0));
}

TEST(Pure, HigherGradientsForItsResultsAreThoseOfThePlainFunction) {
  EXPECT_EQ(penalty_gradients_for_a_result<true>(), penalty_gradients_for_a_result<false>());
}

struct Fixed {
  const double factor = 2;
  Tensor x;
  void fields(auto& visit) {
    visit("factor", factor);
    visit("x", x);
  }
};

TEST(Pure, TakesConstMembersAndGradients) {
  const auto scaled = assume_pure([](const Fixed& in) { return Fixed{.x = in.x * in.factor}; });
  EXPECT_EQ(values(scaled(Fixed{.x = scalar(3.0F)}).x), Values{6});
  Parameter w(scalar(3.0F));
  const auto stepped = assume_pure([](const Gradients& g) { return *g[0].parameter - g[0].value; });
  EXPECT_EQ(values(stepped(grad(square(w), {&w}))), Values{-3});
}

TEST(Pure, IsSharedBetweenThreads) {
  const auto cube = assume_pure([](const Tensor& x) { return x * square(x); });
  std::array<Values, 3> slopes;
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&, i] {
        const Tensor x = scalar(1.0 + i);
        slopes[i] = values(grad(cube(x), x));
      });
    }
  }
  EXPECT_THAT(slopes, testing::ElementsAre(Values{3}, Values{12}, Values{27}));
}

// ---- What is not pure

auto refused(const std::string& fault, const std::string& line) {
  return AllOf(fails_with("the pure function of "), fails_with(fault), fails_with(line));
}

void call_pure(auto function) { assume_pure(function)(scalar(1.0F)); }

TEST(Purity, RefusesWhatRecordingCanSee) {
  Buffer total(scalar(0.0F));
  Tensor other = scalar(2.0F);
  const std::vector<float> memory = {1};
  const auto writes = [&](const Tensor& x) { return Tensor(total = x); };
  EXPECT_THAT([&] { call_pure(writes); }, refused("writes a state", line_here(-1)));
  const auto reads = [](const Tensor& x) { return x * x.item<float>(); };
  EXPECT_THAT([&] { call_pure(reads); }, refused("reads a value", line_here(-1)));
  const auto captures = [&](const Tensor& x) { return x + other; };
  EXPECT_THAT([&] { call_pure(captures); }, refused("neither an argument", line_here(-1)));
  const auto uses_state = [&](const Tensor& x) { return x + total; };
  EXPECT_THAT([&] { call_pure(uses_state); }, refused("neither an argument", line_here(-1)));
  const auto borrows = [&](const Tensor& x) { return x + borrow(memory, {}); };
  EXPECT_THAT([&] { call_pure(borrows); }, refused("borrows memory", line_here(-1)));
  EXPECT_THAT([&] { call_pure([&](const Tensor&) { return other; }); }, fails_with("neither"));
  EXPECT_THAT([] { call_pure([](const Tensor&) { manual_seed(1); }); }, fails_with("manual_seed"));
  EXPECT_EQ(values(total), Values{0});
}

TEST(Purity, ACapturedTensorIsNotMistakenForTheArgument) {
  const Tensor w = scalar(2.0F);
  const auto function = assume_pure([&](const Tensor& x) { return x + w; });
  EXPECT_THAT([&] { function(w); }, fails_with("neither an argument"));
}

TEST(Purity, RefusesATensorThatEscapes) {
  Tensor kept;
  const auto leaks = [&](const Tensor& x) { return 2 * (kept = exp(x)); };
  EXPECT_THAT([&] { call_pure(leaks); }, refused("keeps a recorded tensor", line_here(-1)));
  EXPECT_THAT([&] { values(kept); }, fails_with("has escaped"));
}

TEST(Purity, RefusesAChangeToAnArgument) {
  Tensors list = {scalar(1.0F)};
  int count = 0;
  EXPECT_THAT([&] { assume_pure([](Tensors& x) { x[0] = x[0] + 1; })(list); },
              fails_with("changes an argument"));
  EXPECT_THAT([&] { assume_pure([](int& n) { ++n; })(count); }, fails_with("changes an argument"));
  EXPECT_EQ(values(assume_pure([](Tensors x) { return x[0] = x[0] + 1; })(list)), Values{2});
}

TEST(Purity, RefusesAnArgumentThatItCannotCompare) {
  struct Options {
    double k;
  };
  const auto function = assume_pure([](const Tensor& x, Options options) { return x * options.k; });
  EXPECT_THAT([&] { function(scalar(1.0F), Options{2}); }, fails_with("Options cannot be passed"));
}

struct Scaling {
  double listed = 1;
  double unlisted = 1;
  void fields(auto& visit) { visit("listed", listed); }
};

struct Shift {
  virtual ~Shift() = default;
  virtual int amount() const { return 1; }
  void fields(auto& /*visit*/) {}
};

struct LargerShift : Shift {
  int amount() const override { return 2; }
};

TEST(Purity, RefusesAnArgumentThatItSeesOnlyInPart) {
  const auto ignore = assume_pure([](const auto&) {});
  const std::array<int, 2> row = {1, 2};
  EXPECT_THAT([&] { ignore(row.data()); }, fails_with("int const* cannot be"));
  EXPECT_THAT([&] { ignore(Scaling()); }, fails_with("fields() does not list"));
  const auto shifted = assume_pure([](const Shift& shift) { return full({}, shift.amount()); });
  EXPECT_EQ(values(shifted(Shift())), Values{1});
  const LargerShift larger;
  EXPECT_THAT([&] { shifted(static_cast<const Shift&>(larger)); }, fails_with("LargerShift"));
  EXPECT_EQ(values(shifted(larger)), Values{2});
  ignore(std::tuple{AttentionOptions(), ConvOptions(), PoolOptions(), CrossEntropyOptions()});
}

TEST(Purity, RecordingAgainCatchesACounter) {
  int calls = 0;
  const auto in_an_op = [&](const Tensor& x) { return x * ++calls; };
  EXPECT_THAT([&] { call_pure(in_an_op); }, refused("is not pure", line_here(-1)));
  const auto in_data = [&](const Tensor& x) { return x * scalar(++calls); };
  EXPECT_THAT([&] { call_pure(in_data); }, fails_with("the tensor made at"));
  EXPECT_THAT([&] { call_pure([&](const Tensor&) { return ++calls; }); }, fails_with("its result"));
  const auto in_text = [&](const Tensor& x) { check(x > 0, std::to_string(++calls)); };
  EXPECT_THAT([&] { call_pure(in_text); }, fails_with("another text"));
}

TEST(Purity, TheCheckingModeCatchesALaterChange) {
  for (const bool check_purity : {false, true}) {
    double global = 2;
    const auto function = assume_pure([&](const Tensor& x) { return x * global; });
    auto step = compile(function, {.check_purity = check_purity});
    EXPECT_EQ(values(step(scalar(1.0F))), Values{2});
    global = 3;
    if (check_purity) {
      EXPECT_THAT([&] { step(scalar(1.0F)); }, fails_with("value=3.0] has replaced"));
    } else {
      EXPECT_EQ(values(step(scalar(1.0F))), Values{2});
    }
  }
}

TEST(Pure, AnErrorInsideNamesTheScopeOfThatCall) {
  const auto lookup = assume_pure([](const Tensor& index) {
    const auto scope = trace_scope("table");
    return take(tensor({1.0F}), index);
  });
  const std::string line = line_here(-2);
  auto step = compile([&](const Tensor& a, const Tensor& b) {
    const auto named = [&](const char* name, const Tensor& index) {
      const auto scope = trace_scope(name);
      return lookup(index);
    };
    const Tensor first = named("first", a);
    return first + named("second", b);
  });
  EXPECT_THAT([&] { step(scalar(0), scalar(1)); }, fails_with(line + ", in second.table"));
  EXPECT_THAT(step.ir("recorded"), HasSubstr("call("));
}

}  // namespace
}  // namespace gradatim
