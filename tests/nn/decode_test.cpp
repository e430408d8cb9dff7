// Decoding with a cache of keys and values.
#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

class Decoding : public testing::TestWithParam<Family> {
 protected:
  Tensor decode(const Tensor& part, std::int64_t position) {
    return step(evaluate(part), scalar(position));
  }
  Tensor decode_columns(std::int64_t start, std::int64_t stop) {
    return decode(slice(tokens, 1, start, stop), start);
  }
  Values logits_of_columns(std::int64_t start, std::int64_t stop) const {
    return values(slice(model->forward(tokens), 1, start, stop));
  }

  const std::unique_ptr<nn::CausalLM> model = small_model(GetParam());
  const Tensor tokens = concat({row({3, 1, 4, 1, 5, 9}), row({2, 7, 1, 8, 2, 8})}, 0);
  Step<std::function<Tensor(const Tensor&, const Tensor&)>> step{
      [this](const Tensor& part, const Tensor& position) { return model->decode(part, position); },
      {}};
};
INSTANTIATE_TEST_SUITE_P(, Decoding, testing::Values(Family::llama, Family::gpt2));

TEST_P(Decoding, GivesTheLogitsOfForwardWithOneProgramForEveryPosition) {
  model->resize_cache(2, 9);
  EXPECT_THAT(values(decode_columns(0, 3)), near(logits_of_columns(0, 3), 1e-4));
  for (int i = 3; i < 6; ++i)
    EXPECT_THAT(values(decode_columns(i, i + 1)), near(logits_of_columns(i, i + 1), 1e-4));
  EXPECT_EQ(step.report().compilations, 2);
}

TEST_P(Decoding, LeavesNoTraceOfWhatItOverwrites) {
  model->resize_cache(2, 6);
  decode_columns(0, 2);
  const Values first = values(decode_columns(2, 4));
  decode(slice(tokens, 1, 0, 4), 2);
  EXPECT_EQ(values(decode_columns(2, 4)), first);
}

TEST_P(Decoding, KeepsTheCacheAsItGrows) {
  model->resize_cache(2, 3);
  decode_columns(0, 3);
  EXPECT_THAT([&] { decode_columns(3, 6); }, fails_with("index"));
  model->resize_cache(2, 8);
  EXPECT_THAT(values(decode_columns(3, 6)), near(logits_of_columns(3, 6), 1e-4));
}

TEST_P(Decoding, WritesTheCacheInPlace) {
  model->resize_cache(2, 4096);
  decode_columns(0, 1);
  const Tensor keys = *model->named_buffers().at(0).value;
  EXPECT_LT(step.report().arena_bytes, keys.numel() * sizeof(float) / 2);
}

TEST_P(Decoding, NeedsACacheOfItsBatch) {
  EXPECT_THAT([&] { decode_columns(0, 1); }, fails_with("call resize_cache"));
  model->resize_cache(1, 4);
  EXPECT_THAT([&] { decode_columns(0, 1); }, fails_with("call resize_cache"));
  model->resize_cache(1, 0);
  EXPECT_THAT(model->named_buffers(), testing::IsEmpty());
}

}  // namespace
}  // namespace gradatim
