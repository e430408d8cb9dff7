#include "support/tensors.h"
#include "tensor/node.h"

namespace gradatim {
namespace {

Values three_calls(auto step) {
  const std::vector<Tensor> results = {step(), step(), step()};
  return values(stack(results, 0));
}

// Runs the function that `make` returns for a fresh pair of buffers: plain, compiled, replayed.
void expect_three_calls(auto make, const Values& expected) {
  for (const int way : {0, 1, 2}) {
    Buffer a(scalar(1.0F));
    Buffer b(scalar(2.0F));
    const auto function = [&]() -> Tensor { return make(a, b); };
    const auto step = compile(function, {.record_once = way == 2});
    EXPECT_EQ(way == 0 ? three_calls(function) : three_calls(step), expected);
  }
}

const std::byte* address_of(const State& state) { return detail::data_of(state)->data(); }

TEST(State, AStepReadsItsOwnWrites) {
  const auto increment = [](Buffer& a, Buffer&) { return Tensor(a = a + 1); };
  expect_three_calls(increment, {2, 3, 4});
}

TEST(State, AKeptValueIsTheOldOne) {
  const auto increment = [](Buffer& a, Buffer&) {
    Tensor old = a;
    a = old + 1;
    return old;
  };
  expect_three_calls(increment, {1, 2, 3});
}

TEST(State, Swaps) {
  const auto swap = [](Buffer& a, Buffer& b) {
    const Tensor old = a;
    a = b;
    b = old;
    return a - b;
  };
  expect_three_calls(swap, {1, -1, 1});
}

TEST(State, AGradientSeesTheValueThatTheForwardPassRead) {
  const auto mutate = [](Buffer& x, Buffer& b) {
    const Tensor y = x * (b + 1);
    b = b + 10;
    return grad(y, x);
  };
  expect_three_calls(mutate, {3, 13, 23});
}

TEST(State, ItsGradientCoversEveryValueThatTheLossUsed) {
  const auto update = [](Buffer& w, Buffer&) {
    Tensor loss = square(w);
    w += 1;
    loss += 10 * w;
    w *= 2;
    return grad(loss, w);
  };
  expect_three_calls(update, {12, 18, 30});
  Buffer w(scalar(3.0F));
  const Tensor loss = square(w);
  w -= 1;
  EXPECT_THAT([&] { grad(loss, w.value()); }, fails_with("another value of this parameter"));
}

TEST(State, IsNotLeftToBeComputedFromBorrowedMemory) {
  std::vector<float> memory = {4};
  Buffer w(ones({1}));
  const auto update = [&] { w /= borrow(memory, {1}); };
  EXPECT_THAT(update, fails_with("borrowed memory that may have changed"));
  compile(update)();
  w = evaluate(w + borrow(memory, {1}));
  EXPECT_EQ(values(w), Values{4.25});
  EXPECT_THAT([&] { Buffer(2 * borrow(memory, {1})); }, fails_with("may have changed"));
  w = borrow(memory, {1});
  memory[0] = 9;
  EXPECT_EQ(values(w), Values{4});
}

TEST(State, IsUpdatedInPlace) {
  Parameter w(ones({100}));
  Buffer momentum(zeros({100}));
  auto step = compile([&] {
    Tensor loss = sum(square(w));
    momentum = 0.5 * momentum + grad(loss, w);
    w = w - 0.25 * momentum;
    return loss;
  });
  const Tensor first_loss = step();
  const std::pair addresses = {address_of(w), address_of(momentum)};
  EXPECT_EQ(step().item<float>(), 25);
  EXPECT_EQ(std::pair(address_of(w), address_of(momentum)), addresses);
  EXPECT_EQ(first_loss.item<float>(), 100);
  EXPECT_EQ(step.report().compilations, 1);
}

TEST(State, AStoreLeavesAloneWhateverSharedItsMemory) {
  const auto increment = [](Buffer& buffer) { compile([&] { buffer = buffer + 1; })(); };
  const Tensor initial = tensor({1.0F});
  Buffer a(initial);
  increment(a);
  const Tensor snapshot = a;
  increment(a);
  const Tensor lazy = a * 10;
  increment(a);
  const Tensor evaluated = evaluate(a);
  increment(a);
  const Buffer twin(a.value());
  increment(a);
  EXPECT_EQ(values(concat({initial, snapshot, lazy, evaluated, twin, a}, 0)),
            (Values{1, 2, 30, 4, 5, 6}));

  std::vector<float> memory = {1};
  Buffer borrowed(borrow(memory, {1}));
  increment(borrowed);
  EXPECT_EQ(values(borrowed), Values{2});
  EXPECT_EQ(memory[0], 1);
}

TEST(State, TwoThatStartFromOneTensorGoTheirOwnWays) {
  for (const Tensor& initial : {scalar(1.0F), ones({})}) {
    Buffer a(initial);
    Buffer b(initial);
    auto step = compile([&] {
      a = a + 1;
      b = b * 3;
      return a + b;
    });
    EXPECT_EQ(three_calls(step), (Values{5, 12, 31}));
  }
}

TEST(State, ATensorThatEscapesAStepKeepsItsValue) {
  Buffer a(scalar(1.0F));
  std::vector<Tensor> escaped;
  auto step = compile([&] {
    escaped.push_back(a * 10);
    a = a + 1;
  });
  step();
  step();
  EXPECT_EQ(values(stack(escaped, 0)), (Values{10, 20}));
}

TEST(State, MayBeMadeInsideAStep) {
  Buffer total;
  auto step = compile([&] {
    if (!total.defined()) total = Buffer(zeros({}));
    Buffer local(ones({}));
    local = local + 1;
    total = total + local;
    return total.value();
  });
  EXPECT_EQ(three_calls(step), (Values{2, 4, 6}));
}

TEST(State, IsUnchangedByAStepThatFails) {
  Buffer calls(scalar(0));
  auto step = compile([&](const Tensor& index, bool throws) {
    calls = calls + 1;
    if (throws) throw Error("the user's own");
    return take(tensor({1.0F, 2.0F}), index) + 0 * rand({});
  });
  const std::string line = line_here(-2);
  manual_seed(5);
  const Tensor first_draw = rand({4});
  manual_seed(5);
  EXPECT_THAT([&] { step(scalar(2), false); }, fails_with(line));
  EXPECT_THAT([&] { step(scalar(-1), false); }, fails_with(line));
  EXPECT_THAT([&] { step(scalar(0), true); }, fails_with("the user's own"));
  EXPECT_EQ(values(calls), Values{0});
  EXPECT_EQ(values(rand({4})), values(first_draw));
  EXPECT_EQ(step(scalar(1), false).item<float>(), 2);
  EXPECT_EQ(values(calls), Values{1});
}

TEST(State, IsUnchangedByPrepare) {
  Buffer a(ones({}));
  auto step = compile([&] { a = a + 1; });
  step.prepare();
  EXPECT_FALSE(detail::data_of(a));
  EXPECT_EQ(values(a), Values{1});
  step();
  EXPECT_EQ(values(a), Values{2});
  EXPECT_EQ(step.report().compilations, 1);
}

TEST(State, ReadingInsideAStepCommitsNothing) {
  Buffer a(scalar(1.0F));
  auto step = compile([&] {
    a = a + 1;
    if (a.value().item<float>() > 3) throw Error("too large");
    return a.value();
  });
  EXPECT_EQ(step().item<float>(), 2);
  EXPECT_EQ(step().item<float>(), 3);
  EXPECT_THAT([&] { step(); }, fails_with("too large"));
  EXPECT_EQ(values(a), Values{3});
}

TEST(State, ALoopOutsideCompileDropsItsHistory) {
  Parameter w(scalar(1.0F));
  Buffer momentum(zeros({}));
  std::weak_ptr<detail::Node> early;
  for (int i = 0; i < 6; ++i) {
    const Tensor loss = square(w);
    const Tensor gradient = grad(loss, w);
    momentum = 0.5 * momentum + gradient;
    w = w - 0.01 * momentum;
    if (i == 1) early = detail::Access::node(gradient);
    EXPECT_LE(loss.item<float>(), 1);
  }
  EXPECT_TRUE(early.expired());
}

}  // namespace
}  // namespace gradatim
