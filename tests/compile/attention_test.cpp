// Attention that takes several tiles and spans: against plain ops, and a window and documents
// against the masks that say the same.
#include "support/attention.h"

namespace gradatim {
namespace {

// Skipping keys changes no sum, so even the bits are the same.
void expect_same_bits(const AttentionShape& shape, const AttentionOptions& compact,
                      const AttentionOptions& masked) {
  const std::vector<Tensor> operands = shape.operands(DType::f32);
  for (const int threads : {1, 3}) {
    const auto run = [&](const AttentionOptions& options) {
      manual_seed(3);
      return compile([&] { return with_gradients(operands, options); }, {.threads = threads})();
    };
    const std::vector<Tensor> actual = run(compact);
    const std::vector<Tensor> expected = run(masked);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      // A window moves the borders between the threads' shares of the last two.
      if (compact.window && threads > 1 && i >= 2) {
        EXPECT_LT(relative_error(values(actual[i]), values(expected[i])), 1e-5);
      } else {
        EXPECT_EQ(floats(actual[i]), floats(expected[i])) << "result " << i;
      }
    }
  }
}

TEST(Attention, DocumentsMaskWhatAMaskWould) {
  const Tensor position = arange(300);
  // Long and short documents in order, and some that are in pieces.
  const Tensor in_order = astype(position >= 7, DType::i32) + (position >= 130) + (position >= 131);
  const Tensor in_pieces = astype(2 * sin(position / 25), DType::i32);
  const Tensor documents = stored(stack({in_order, in_pieces}, 0));
  const Tensor by_key = reshape(documents, {2, 1, 1, 300});
  const Tensor mask = stored(transpose(by_key, 2, 3) == by_key);
  const AttentionShape shape{2, 4, 2, 300, 300, 8, 5};
  expect_same_bits(shape, {.documents = documents}, {.mask = mask});
  expect_same_bits(shape, {.causal = true, .dropout = 0.25, .documents = documents},
                   {.causal = true, .mask = mask, .dropout = 0.25});
  const Tensor other = stored(wavy({300, 300}) > -0.8);
  expect_same_bits(shape, {.mask = other, .documents = documents}, {.mask = stored(mask & other)});
}

TEST(Attention, AWindowMasksWhatAMaskWould) {
  for (const auto& [queries, keys, window] :
       {std::tuple{300, 300, 70}, {60, 300, 1}, {200, 90, 9}}) {
    const Tensor last_seen = unsqueeze(arange(queries), 1) + (keys - queries);
    const Tensor mask = stored(arange(keys) > last_seen - window);
    expect_same_bits({1, 2, 1, queries, keys, 8, 5},
                     {.causal = true, .dropout = 0.25, .window = window},
                     {.causal = true, .mask = mask, .dropout = 0.25});
  }
}

// The output and the gradients by plain ops, in f64. `bias` is added to the scores.
std::vector<Tensor> by_plain_ops(const std::vector<Tensor>& operands, const Tensor& bias) {
  std::vector<Tensor> x;
  for (const Tensor& operand : operands) x.push_back(stored(astype(operand, DType::f64)));
  const double scale = 1 / std::sqrt(static_cast<double>(x[0].size(3)));
  const Tensor scores = matmul(x[0], transpose(x[1], 2, 3)) * scale + astype(bias, DType::f64);
  const Tensor output = matmul(softmax(scores, 3), x[2]);
  std::vector<Tensor> results = vjp({output}, {x[0], x[1], x[2]}, {x[3]});
  results.insert(results.begin(), output);
  return results;
}

// With more than 512 keys the gradient is given the softmax's statistics. In bf16, a processor that
// has instructions for it uses them.
TEST(Attention, FollowsPlainOpsOverManyKeys) {
  for (const auto& [queries, keys] : {std::pair{141, 301}, {141, 655}, {3, 655}}) {
    const std::vector<Tensor> operands =
        AttentionShape{1, 2, 1, queries, keys, 17, 35}.operands(DType::f32);
    const Tensor is_seen = arange(keys) <= unsqueeze(arange(queries), 1) + (keys - queries);
    // Later keys keep bringing larger scores, and the first query's are all alike and vast.
    const Tensor rising =
        astype(arange(keys), DType::f32) / 50 + astype(wavy({queries, keys}), DType::f32);
    const Tensor bias = stored(where(unsqueeze(arange(queries), 1) == 0, -3e38, rising));
    const std::vector<Tensor> expected = by_plain_ops(operands, where(is_seen, bias, -HUGE_VAL));
    for (const auto& [threads, precision] :
         {std::pair{1, DType::f32}, {5, DType::f32}, {3, DType::bf16}}) {
      auto step = compile([&] { return with_gradients(operands, {.causal = true, .mask = bias}); },
                          {.threads = threads, .precision = precision});
      const std::vector<Tensor> actual = step();
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_LT(relative_error(values(actual[i]), values(expected[i])),
                  precision == DType::f32 ? 2e-5 : 0.04)
            << queries << " queries, " << keys << " keys, " << threads << " threads, result " << i;
      }
      EXPECT_EQ(step.ir("plan").find("from_statistics") != std::string::npos, keys > 512);
    }
  }
}

// A gradient for the mask makes the others plain ops too, which draw the same dropout.
TEST(Attention, OverManyKeysMasksAndDropsAsItsBodyDoes) {
  const std::vector<Tensor> x = AttentionShape{1, 1, 1, 530, 530, 4, 3}.operands(DType::f32);
  const Tensor bias = stored(where(unsqueeze(arange(530), 1) == 7, -HUGE_VAL, zeros({530, 530})));
  const Tensor documents = stored(astype(astype(arange(530), DType::f32) / 200, DType::i64));
  const auto gradients = [&](const std::vector<Tensor>& wanted) {
    manual_seed(3);
    auto step = compile([&] {
      const Tensor output = attention(
          x[0], x[1], x[2],
          {.causal = true, .mask = bias, .dropout = 0.25, .window = 150, .documents = documents});
      return vjp({output}, wanted, {x[3]});
    });
    const std::vector<Tensor> found = step();
    EXPECT_EQ(step.ir("plan").find("from_statistics") != std::string::npos, wanted.size() == 3);
    return found;
  };
  const std::vector<Tensor> actual = gradients({x[0], x[1], x[2]});
  const std::vector<Tensor> expected = gradients({x[0], x[1], x[2], bias});
  for (std::size_t i = 0; i < actual.size(); ++i)
    EXPECT_LT(relative_error(values(actual[i]), values(expected[i])), 2e-5) << i;
}

TEST(Attention, RefusesABadWindowOrDocuments) {
  const Tensor x = wavy({2, 3, 5, 4});
  const auto with = [&](const AttentionOptions& options) {
    return [&, options] { attention(x, x, x, options); };
  };
  EXPECT_THAT(with({.window = 2}), fails_with("set `causal` too"));
  EXPECT_THAT(with({.causal = true, .window = 0}), fails_with("at least 1"));
  EXPECT_THAT(with({.documents = zeros({2, 5})}), fails_with("integers that broadcast to [2,5]"));
  EXPECT_THAT(with({.documents = zeros({3, 5}, DType::i64)}), fails_with("broadcast to [2,5]"));
  EXPECT_THAT([&] { attention(slice(x, 2, 0, 1), x, x, {.documents = arange(5)}); },
              fails_with("as many queries as keys"));
}

}  // namespace
}  // namespace gradatim
