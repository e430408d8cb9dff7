// The values of the ops that are built from several primitives, and of data going in and out.
#include <array>
#include <sstream>
#include <thread>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;

TEST(Data, IsCopiedInAndOut) {
  std::vector<float> source = {1.5F, -2.5F, 0};
  const Tensor x = tensor(source, {3});
  source[0] = 9;
  std::array<std::int32_t, 3> out{};
  x.copy_to(std::span(out));
  EXPECT_THAT(out, ElementsAre(1, -2, 0));
  EXPECT_THAT(x.to_vector<bool>(), ElementsAre(true, true, false));
  EXPECT_THAT(values(zeros({0, 3}) + 1), testing::IsEmpty());
}

TEST(Data, AnyByteButZeroIsTrue) {
  const std::array<std::uint8_t, 3> bytes = {0, 1, 200};
  const Tensor flags = from_bytes(std::as_bytes(std::span(bytes)), DType::boolean, {3});
  EXPECT_EQ(sum(flags).item<std::int64_t>(), 2);
}

TEST(Data, BorrowedMemoryIsReadWhereItLies) {
  std::vector<float> memory = {1, 2};
  const Tensor x = borrow(memory, {2});
  const Tensor doubled = x * 2;
  const Tensor kept = evaluate(x);
  EXPECT_EQ(values(doubled), (Values{2, 4}));
  memory[0] = 5;
  EXPECT_EQ(values(doubled), (Values{10, 4}));
  EXPECT_EQ(values(kept), (Values{1, 2}));

  const auto misaligned = std::as_bytes(std::span(memory)).subspan(1, 4);
  EXPECT_THAT([&] { borrow_bytes(misaligned, DType::f32, {}); }, fails_with("aligned"));
}

TEST(Pointwise, DividesAsPythonDoes) {
  const Tensor a = tensor({7, -7, 7, -7, 3});
  const Tensor b = tensor({2, 2, -2, -2, 0});
  EXPECT_EQ(values(floor_divide(a, b)), (Values{3, -4, -4, 3, 0}));
  EXPECT_EQ(values(remainder(a, b)), (Values{1, 1, -1, -1, 0}));
  EXPECT_THAT(values(floor_divide(a * 1.0, b)), near({3, -4, -4, 3, kInfinity}));
  EXPECT_THAT(values(remainder(a * 1.0, b)), near({1, 1, -1, -1, kNaN}));
  EXPECT_EQ(floor_divide(scalar(1.0F), 0.1).item<float>(), 9);
}

TEST(Pointwise, RaisesIntegersExactly) {
  EXPECT_EQ(pow(scalar(std::int64_t{3}), 39).item<std::int64_t>(), 4052555153018976267);
  EXPECT_EQ(values(pow(tensor({0, -2}), 0)), (Values{1, 1}));
}

TEST(Pointwise, KeepsNaN) {
  const Tensor x = tensor({kNaN, -1.0F, 2.0F});
  EXPECT_THAT(values(relu(x)), near({kNaN, 0, 2}));
  EXPECT_THAT(values(clamp(x, 0, 1)), near({kNaN, 0, 1}));
  EXPECT_THAT(values(clamp(x, kNaN, 1)), near({kNaN, kNaN, kNaN}));
  EXPECT_EQ(argmin(tensor({1.0F, kNaN, 0.0F, kNaN}), 0).item<std::int64_t>(), 1);
  EXPECT_EQ(argmax(tensor({1, 5, 5}), 0).item<std::int64_t>(), 1);
}

TEST(Reductions, OfNothingGiveTheIdentity) {
  const Tensor empty = zeros({2, 0});
  EXPECT_EQ(values(sum(empty, 1)), (Values{0, 0}));
  EXPECT_EQ(values(any(empty, 1)), (Values{0, 0}));
  EXPECT_EQ(values(all(empty, 1)), (Values{1, 1}));
  EXPECT_THAT(values(mean(empty)), near({kNaN}));
  EXPECT_THAT(values(logsumexp(empty)), near({-kInfinity}));
  EXPECT_EQ(softmax(empty).shape(), empty.shape());
}

TEST(Reductions, LogSumExpDoesNotOverflow) {
  const Tensor x = tensor({1000.0F, 1000.0F, -kInfinity, -kInfinity, kInfinity, 0.0F}, {3, 2});
  EXPECT_THAT(values(logsumexp(x, 1)), near({1000.693147, -kInfinity, kInfinity}, 1e-4));
}

TEST(Bf16, AccumulatesInF32) {
  const Tensor x = evaluate(ones({512}, DType::bf16));
  EXPECT_EQ(sum(x).item<float>(), 512);
  EXPECT_EQ(mean(x).item<float>(), 1);
  EXPECT_THAT(values(softmax(x)), Each(1.0 / 512));
  EXPECT_EQ(select(cumsum(x, 0), 0, -1).item<float>(), 512);
  EXPECT_EQ(matmul(x, x).item<float>(), 512);
}

TEST(Bf16, RoundsAfterEachOp) {
  const Tensor x = astype(tensor({256.0F, 0.1F}), DType::bf16);
  EXPECT_EQ(values(x + 1 - x)[0], 0);
  EXPECT_EQ(values(x == 0.1), (Values{0, 1}));
}

TEST(Random, RepeatsForASeedAndNeverWithinOne) {
  manual_seed(7);
  const Values first = values(rand({8}));
  const Values second = values(rand({8}));
  manual_seed(8);
  const Values next_seed = values(rand({8}));
  manual_seed(7);
  EXPECT_EQ(values(rand({8})), first);
  EXPECT_NE(second, first);
  EXPECT_NE(next_seed, second);
}

TEST(Random, EachThreadStartsFromSeedZero) {
  manual_seed(0);
  const Values expected = values(rand({4}));
  std::thread([&] { EXPECT_EQ(values(rand({4})), expected); }).join();
}

TEST(Random, HasTheRightDistributions) {
  manual_seed(1);
  const Shape shape = {100'000};
  const Tensor normal = randn(shape);
  EXPECT_NEAR(mean(normal).item<float>(), 0, 0.015);
  EXPECT_NEAR(var(normal).item<float>(), 1, 0.02);
  EXPECT_NEAR(mean(pow(normal, 4)).item<float>(), 3, 0.15);
  EXPECT_LT(amax(rand(shape, DType::bf16)).item<float>(), 1);
  const Tensor counts = sum(unsqueeze(randint(-1, 3, shape), 1) == arange(6) - 2, 0);
  EXPECT_THAT(values(counts / shape[0]), near({0, 0.25, 0.25, 0.25, 0.25, 0}, 0.006));
}

TEST(Dropout, ZeroesAndRescales) {
  manual_seed(1);
  const Tensor y = dropout(ones({10'000}), 0.75);
  EXPECT_THAT(values(y), Each(AnyOf(0, 4)));
  EXPECT_NEAR(mean(y).item<float>(), 1, 0.07);
  EXPECT_THAT(values(dropout(ones({4}), 1)), Each(0));
}

TEST(Norms, MatchTheirFormulas) {
  const Tensor x = tensor({1.0, 7.0});
  const Tensor weight = tensor({2.0, 3.0});
  EXPECT_THAT(values(rms_norm(x, weight, 0)), near({0.4, 4.2}));
  EXPECT_THAT(values(layer_norm(x, weight, x, 7)), near({-0.5, 9.25}));
  EXPECT_THAT(values(layer_norm(x, {}, x, 0)), near({0, 8}));
}

TEST(Attention, GivesZerosForARowThatSeesNoKey) {
  const Tensor q = evaluate(zeros({1, 2, 1}));
  const Tensor k = evaluate(zeros({1, 2, 1}));
  const Tensor v = tensor({2.0F, 4.0F}, {1, 2, 1});
  const Tensor visible = tensor({true, true, false, false}, {2, 2});
  for (const Tensor& mask : {visible, where(visible, 0, -kInfinity)}) {
    const Tensor y = attention(q, k, v, {.mask = mask});
    const std::vector<Tensor> gradients = grad(sum(y), {q, k, v});
    EXPECT_THAT(values(y), near({3, 0}));
    EXPECT_THAT(values(gradients[0]), near({0, 0}));
    EXPECT_THAT(values(gradients[1]), near({0, 0}));
    EXPECT_THAT(values(gradients[2]), near({0.5, 0.5}));
  }
  EXPECT_EQ(values(attention(q, zeros({1, 0, 1}), zeros({1, 0, 1}))), (Values{0, 0}));
}

TEST(Attention, MatchesASoftmaxOverRepeatedHeads) {
  const Tensor q = wavy({2, 4, 3, 4});
  const Tensor k = wavy({2, 5, 4}, 1);
  const Tensor v = wavy({2, 5, 3}, 2);
  const Tensor group = tensor({0, 0, 1, 1});
  const Tensor scores = matmul(q, transpose(take(k, group))) / 2;
  const Tensor seen = arange(5) <= unsqueeze(arange(3), 1) + 2;
  const Tensor expected = matmul(softmax(where(seen, scores, -kInfinity)), take(v, group));
  EXPECT_THAT(values(attention(q, k, v, {.causal = true})), near(values(expected), 1e-12));
}

TEST(CrossEntropy, AveragesOverTheLabelsThatCount) {
  const Tensor logits = log(tensor({0.25, 0.75, 0.5, 0.5, 0.9, 0.1}, {3, 2}));
  const Tensor labels = tensor({0, 1, -100});
  EXPECT_NEAR(cross_entropy(logits, labels).item<double>(), std::log(8) / 2, 1e-12);
  EXPECT_THAT([&] { evaluate(cross_entropy(logits, tensor({0, 2, 1}))); }, fails_with(line_here()));
}

TEST(CrossEntropy, OfOnlyIgnoredLabelsIsNaNOrZero) {
  const Tensor x = wavy({2, 3});
  const Tensor weight = wavy({4, 3});
  const Tensor labels = tensor({-100, -100});
  for (const auto& [reduction, expected] :
       {std::pair{Reduction::mean, kNaN}, {Reduction::sum, 0}}) {
    for (const Tensor& loss : {cross_entropy(linear(x, weight), labels, {reduction}),
                               linear_cross_entropy(x, weight, labels, {reduction})}) {
      EXPECT_THAT(values(loss), near({expected}));
      EXPECT_THAT(values(grad(loss, x)), Each(0));
    }
  }
}

}  // namespace
}  // namespace gradatim
