#include "generate/decoder.h"

#include "support/small_families.h"
#include "support/tensors.h"

namespace gradatim::generate {
namespace {

class DecoderOf : public testing::TestWithParam<Variant> {};
INSTANTIATE_TEST_SUITE_P(, DecoderOf, all_variants());

// Texts grow, shrink and change, across the window, longrope's context and a chunk of the prefill.
TEST_P(DecoderOf, FollowsForwardWhateverCameBefore) {
  const auto model = small_variant(GetParam());
  Decoder decoder(*model, /*max_positions=*/90);
  std::vector<hub::TokenId> text = randint(0, 20, {90}).to_vector<hub::TokenId>();
  const auto check = [&](std::int64_t length) {
    const Tensor padded = slice(tensor(text, {1, 90}), 1, 0, length <= 20 ? 20 : 90);
    const Tensor expected = select(model->forward(padded), 1, length - 1);
    const std::vector<float> logits = decoder.logits_after(std::span(text).first(length));
    EXPECT_THAT(Values(logits.begin(), logits.end()), near(values(expected), 1e-3)) << length;
  };
  for (const int length : {1, 20, 21, 22, 90, 80, 80, 15}) check(length);
  text[3] = (text[3] + 1) % 20;
  check(16);
}

}  // namespace
}  // namespace gradatim::generate
