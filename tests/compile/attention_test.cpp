// A window and documents, against the masks that say the same.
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
