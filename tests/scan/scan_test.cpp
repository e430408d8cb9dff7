#include <gradatim/gradatim.h>

#include "ir/scan.h"
#include "ir/text.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::vector<Tensor>;
using None = std::tuple<>;

auto running_sum(const Tensor& total, const Tensor& x) { return std::pair{total + x, total + x}; }

TEST(Scan, GivesACapturedWeightItsGradient) {
  Parameter a(scalar(2.0));
  const auto cell = [&](const Tensor& c, const Tensor& x) { return std::pair{a * c + x, None()}; };
  const Tensor loss = scan(cell, scalar(0.0), tensor({1.0, 2.0, 3.0})).first;
  EXPECT_THAT(values(loss), ElementsAre(11));
  EXPECT_THAT(values(grad(loss, a)), ElementsAre(6));
  EXPECT_THAT(values(grad(sum(square(grad(loss, a))), a)), ElementsAre(24));
}

TEST(Scan, OfNoStepsReturnsItsFirstCarry) {
  const Tensor first = scalar(7.0F);
  const Tensor weight = tensor({1.0F, 2.0F, 3.0F});
  const auto [last, ys] =
      scan([&](const Tensor& c, const Tensor& x) { return std::pair{c, x * weight}; }, first,
           zeros({0, 3}));
  EXPECT_THAT(values(last), ElementsAre(7));
  EXPECT_EQ(evaluate(ys).shape(), (Shape{0, 3}));
  EXPECT_THAT(values(grad(last, first)), ElementsAre(1));
  EXPECT_THAT(values(grad(last + sum(ys), weight)), ElementsAre(0, 0, 0));
}

TEST(Scan, InReverseKeepsTheOrderOfItsOutputs) {
  const Tensor xs = tensor({1.0, 2.0, 3.0});
  const auto [last, ys] = scan(running_sum, scalar(0.0), xs, {.reverse = true});
  EXPECT_THAT(values(ys), ElementsAre(6, 5, 3));
  EXPECT_THAT(values(last), ElementsAre(6));
  EXPECT_THAT(values(grad(sum(ys), xs)), ElementsAre(1, 2, 3));
}

TEST(Scan, MayReturnOneTensorAsCarryAndOutput) {
  const Tensor w = scalar(2.0);
  const Tensor xs = tensor({0.0, 0.0});
  const auto cell = [&](const Tensor& h, const Tensor& x) {
    const Tensor next = tanh(w * h + x);
    return std::pair{next, next};
  };
  const Tensors gradients = evaluate(grad(sum(scan(cell, scalar(0.0), xs).second), {xs, w}));
  EXPECT_THAT(values(gradients[0]), ElementsAre(3, 1));
  EXPECT_THAT(values(gradients[1]), ElementsAre(0));
}

TEST(Scan, GivesNoGradientThroughAnUnusedResult) {
  const std::pair first{scalar(3.0), scalar(0.0)};
  Parameter unused(scalar(1.0));
  const auto cell = [&](const auto& c, None) {
    return std::pair{std::pair{2 * c.first, c.second + c.first * unused}, None()};
  };
  const Tensor loss = scan(cell, first, {}, {.length = 2}).first.first;
  const Tensor none = grad(loss, first.second, {.allow_unused = true});
  EXPECT_THAT(values(stack({loss, grad(loss, first.first), none}, 0)), ElementsAre(12, 4, 0));
  EXPECT_THAT([&] { grad(loss, first.second); }, fails_with("was not computed from"));
  EXPECT_TRUE(grad(loss, {&unused}).empty());
}

struct Walker {
  Tensor steps;
  std::map<std::string, Tensor> places;
  void fields(auto& visit) {
    visit("steps", steps);
    visit("places", places);
  }
};

TEST(Scan, CarriesTreesAndIntegers) {
  const auto cell = [](Walker w, const std::array<Tensor, 2>& x) {
    w.steps += 1;
    std::swap(w.places["a"], w.places["b"]);
    return std::tuple{w, Tensors{w.places["a"] * x[0] + x[1], w.steps}};
  };
  const Walker first{scalar(0), {{"a", scalar(1.0)}, {"b", scalar(2.0)}}};
  auto [last, ys] = scan(cell, first, std::array{tensor({1.0, 1.0, 3.0}), tensor({0, 10, 20})});
  EXPECT_THAT(last.steps.to_vector<int>(), ElementsAre(3));
  EXPECT_THAT(values(last.places["a"]), ElementsAre(2));
  EXPECT_THAT(values(ys[0]), ElementsAre(2, 11, 26));
  EXPECT_THAT(values(ys[1]), ElementsAre(1, 2, 3));
}

TEST(Scan, NamesTheCarryThatChangesItsType) {
  const auto cell = [](Walker w, None) {
    w.places["b"] = w.places["b"] + ones({2});
    return std::pair{w, None()};
  };
  const Walker first{scalar(0), {{"a", zeros({})}, {"b", zeros({})}}};
  EXPECT_THAT([&] { scan(cell, first, {}, {.length = 2}); },
              AllOf(fails_with("carry.places.b goes into a step as f32[] and comes out as f32[2]"),
                    fails_with("scan_test.cpp")));
  const auto count = [](int n, None) { return std::pair{n + 1, None()}; };
  EXPECT_THAT([&] { scan(count, 0, {}, {.length = 2}); },
              fails_with("keep a changing number in a tensor"));
}

TEST(Scan, RefusesLengthsThatDisagree) {
  const auto cell = [](None, const auto& /*x*/) { return std::pair{None(), None()}; };
  EXPECT_THAT([&] { scan(cell, None(), std::pair{ones({2}), ones({3})}); },
              fails_with("xs.1 is f32[3]"));
  EXPECT_THAT([&] { scan(cell, None(), ones({2}), {.length = 3}); }, fails_with("length, 3"));
  EXPECT_THAT([&] { scan(cell, None(), ones({})); }, fails_with("first axis"));
  EXPECT_THAT([&] { scan(cell, None(), {}); }, fails_with(".length = n"));
  EXPECT_THAT([&] { scan(cell, None(), {}, {.length = -1}); }, fails_with("negative"));
}

TEST(Scan, RefusesWhatALoopWouldDoOtherwise) {
  Buffer buffer(scalar(1.0));
  Tensor kept;
  const auto with = [](const std::function<void(const Tensor&)>& action) {
    return [action] {
      scan([&](const Tensor& c, const Tensor& x) { return action(c), running_sum(c, x); },
           scalar(0.0), tensor({1.0}));
    };
  };
  EXPECT_THAT(with([&](const Tensor& c) { buffer = c; }), fails_with("put the value in the carry"));
  EXPECT_THAT(with([&](const Tensor& c) { c.item<double>(); }), fails_with("reads a value"));
  EXPECT_THAT(with([&](const Tensor& c) { grad(c * buffer, buffer); }), fails_with("from outside"));
  EXPECT_THAT(with([&](const Tensor& c) { kept = c * 2; }),
              AllOf(fails_with("keeps a recorded tensor"), fails_with(line_here())));
}

TEST(Scan, TakesGradientsForItsCarry) {
  const Tensor rate = scalar(0.25);
  const auto descend = [&](const Tensor& x, None) {
    return std::pair{x - rate * grad(square(x), x), None()};
  };
  const Tensor last = scan(descend, scalar(8.0), {}, {.length = 3}).first;
  EXPECT_THAT(values(last), ElementsAre(1));
  EXPECT_THAT(values(grad(last, rate)), ElementsAre(-12));
}

TEST(Scan, FollowsCustomRulesThatCaptureNothing) {
  const Tensor first = scalar(1.0);
  const auto loss_with = [&](const VjpRule& rule) {
    const TensorFunction same = custom_vjp([](const Tensors& x) { return x; }, rule);
    return scan([&](const Tensor& c, None) { return std::pair{same({c})[0], None()}; }, first, {},
                {.length = 2})
        .first;
  };
  const Tensor tripled =
      loss_with([](auto&, auto&, const Tensors& d) { return Tensors{d[0] * scalar(3.0)}; });
  EXPECT_THAT(values(grad(tripled, first)), ElementsAre(9));
  const Tensor captures =
      loss_with([&](auto&, auto&, const Tensors& d) { return Tensors{d[0] * first}; });
  EXPECT_THAT([&] { grad(captures, first); }, fails_with("a custom rule uses a tensor"));
}

TEST(Scan, FailsBeforeAnyStore) {
  Buffer calls(scalar(0));
  const Tensor table = wavy({3});
  const auto cell = [&](const Tensor& c, const Tensor& i) {
    check(i != 1, "no ones");
    return std::pair{c + take(table, i), None()};
  };
  auto step = compile([&](const Tensor& indices) {
    calls += 1;
    return scan(cell, scalar(0.0), indices).first;
  });
  step(tensor({0, 2}));
  EXPECT_THAT([&] { step(tensor({0, 3})); }, fails_with("index 3 is out of range"));
  EXPECT_THAT([&] { step(tensor({0, 1})); }, fails_with("no ones"));
  EXPECT_THAT(values(calls), ElementsAre(1));
}

TEST(Scan, ReadsStateAfreshInAReplay) {
  Buffer scale(scalar(1.0));
  auto step = compile(
      [&](const Tensor& xs) {
        return scan([&](const Tensor& c, const Tensor& x) { return running_sum(c, x * scale); },
                    scalar(0.0), xs)
            .first;
      },
      {.record_once = true});
  EXPECT_THAT(values(step(tensor({1.0, 2.0}))), ElementsAre(3));
  scale = scalar(2.0);
  EXPECT_THAT(values(step(tensor({1.0, 2.0}))), ElementsAre(6));
}

TEST(Scan, StacksACarryOnceForBothItsEnds) {
  auto step = compile([](const Tensor& w, const Tensor& xs) {
    const auto cell = [&](const Tensor& h, const Tensor& x) {
      return std::pair{tanh(matmul(h, w) + x), None()};
    };
    return grad(sum(scan(cell, zeros({4, 16}), xs).first), w);
  });
  step.prepare(ones({16, 16}), ones({99, 4, 16}));
  ASSERT_EQ(step.report().saved.size(), 1);
  EXPECT_EQ(step.report().saved[0].bytes, 100 * 4 * 16 * 4);
}

TEST(Scan, LooksUpOutsideTheLoop) {
  const Tensor table = wavy({9000, 16});
  const Tensor w = wavy({16, 16}) * 0.1;
  const auto cell = [&](const Tensor& h, const Tensor& ids) {
    const Tensor next = tanh(matmul(h, w) + take(table, ids) * take(table, 2 * ids));
    return std::pair{next, next};
  };
  const Tensor ids = evaluate(randint(0, 50, {200, 8}));
  const Tensor first = zeros({8, 16}, DType::f64);
  auto step =
      compile([&] { return grad(sum(scan(cell, first, ids).second), table); }, {.threads = 2});
  Tensor h = first;
  Tensor loss = scalar(0.0);
  for (std::int64_t t = 0; t < 200; ++t) loss += sum(h = cell(h, select(ids, 0, t)).first);
  EXPECT_LT(amax(abs(step() - grad(loss, table))).item<double>(), 1e-9);
  EXPECT_EQ(count_of(step.ir("plan"), "scan by rows"), 2);
  EXPECT_EQ(count_of(step.ir("plan"), "native loop"), 2);
}

// A product, and a chain of pointwise ops.
class Cell : public testing::Test {
 protected:
  std::pair<Tensor, Tensor> operator()(const Tensor& h, const Tensor& x) {
    ++recordings;
    const Tensor mixed = matmul(h, w);
    const Tensor next = tanh(sin(mixed + matmul(x, u)) * 0.5);
    return {next, next};
  }

  auto step(const CompileOptions& options = {}) {
    return compile(
        [this](const Tensor& xs) {
          const Tensor loss = mean(
              square(scan([this](auto&... args) { return (*this)(args...); }, first, xs).second));
          return stack({loss, sum(square(grad(loss, w))), sum(square(grad(loss, u)))}, 0);
        },
        options);
  }

  const Tensor w = wavy({16, 16}), u = wavy({16, 16}, 1), first = wavy({4, 16}, 2);
  int recordings = 0;
};

TEST_F(Cell, StacksOnlyTheCutAndRepeatsNoProduct) {
  auto train = compile([&](const Tensor& xs) {
    const Tensor ys = scan([this](auto&... args) { return (*this)(args...); }, first, xs).second;
    return grad(sum(square(ys)), {w, u});
  });
  train.prepare(wavy({10, 4, 16}));
  const std::string text = train.ir("optimized");
  const ir::Graph graph = ir::parse(text);
  std::vector<ir::Scan> scans;
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == ir::OpKind::scan) scans.push_back(ir::Scan::of(op));
  }
  ASSERT_EQ(scans.size(), 2);
  // The user's ys, which also give the carries, and one more.
  EXPECT_EQ(scans[0].outputs().ys.size(), 2);
  EXPECT_TRUE(scans[1].reverse);
  for (const ir::Op& op : scans[1].graph().ops()) {
    EXPECT_TRUE(op.kind != ir::OpKind::contract || op.origin.phase == Phase::backward);
  }
  EXPECT_EQ(count_of(ir::print(scans[1].graph()), "contract"), 3);
  EXPECT_THAT(text, Not(HasSubstr("step=-1")));
}

TEST_F(Cell, CompilesAlikeForAnyLength) {
  auto train = step();
  std::vector<std::array<int, 3>> counts;
  for (const std::int64_t length : {8, 1024}) {
    const Tensor xs = wavy({length, 4, 16});
    recordings = 0;
    const Tensor result = train(xs);
    counts.push_back(
        {recordings, train.report().recorded_ops, count_of(train.ir("optimized"), "\n")});
    if (length > 8) continue;
    Tensor h = first;
    Tensor loss = scalar(0.0);
    for (std::int64_t t = 0; t < length; ++t)
      loss += mean(square(h = (*this)(h, select(xs, 0, t)).first)) / length;
    EXPECT_THAT(
        values(result),
        near(values(stack({loss, sum(square(grad(loss, w))), sum(square(grad(loss, u)))}, 0))));
  }
  EXPECT_EQ(counts[0], counts[1]);
}

TEST_F(Cell, RunsAsNativeLoopsWithOneProductEach) {
  auto train = step({.threads = 2});
  train.prepare(wavy({2048, 4, 16}));
  const std::string plan = train.ir("plan");
  EXPECT_EQ(count_of(plan, "scan by rows in 2 parts"), 3);
  EXPECT_EQ(count_of(plan, "native loop"), 3);
  EXPECT_EQ(count_of(plan, "matmul m"), 3);
}

TEST_F(Cell, GivesTheSameResultsOnAnyThreads) {
  const Tensor xs = wavy({701, 4, 16}) * 0.1;
  const Values alone = values(step({.threads = 1})(xs));
  for (const int threads : {2, 3, 16})
    EXPECT_THAT(values(step({.threads = threads})(xs)), near(alone));
}

}  // namespace
}  // namespace gradatim
