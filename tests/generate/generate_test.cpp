// The parts of `gradatim generate`.
#include "generate/decoder.h"
#include "generate/sampler.h"
#include "generate/stop_strings.h"
#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim::generate {
namespace {

// How often each token is drawn, of four whose probabilities are 0.1, 0.5, 0.15 and 0.25.
Values frequencies(double temperature, double top_p, std::int64_t top_k = 0, double min_p = 0) {
  constexpr int kDraws = 20'000;
  const std::vector logits{std::log(0.1F), std::log(0.5F), std::log(0.15F), std::log(0.25F)};
  Sampler sampler({.temperature = temperature, .top_k = top_k, .top_p = top_p, .min_p = min_p},
                  /*seed=*/1);
  Values shares(logits.size());
  for (int i = 0; i < kDraws; ++i) shares[sampler.pick(logits)] += 1.0 / kDraws;
  return shares;
}

TEST(Sampler, DrawsFromTheNucleusAtTheTemperature) {
  EXPECT_THAT(frequencies(0, 1), near({0, 1, 0, 0}));
  EXPECT_THAT(frequencies(1, 0), near({0, 1, 0, 0}));
  EXPECT_THAT(frequencies(1, 1), near({0.1, 0.5, 0.15, 0.25}, 0.01));
  EXPECT_THAT(frequencies(1, 0.8), near({0, 0.5 / 0.9, 0.15 / 0.9, 0.25 / 0.9}, 0.01));
  // Squared, the likeliest two have more than 0.8 between them.
  EXPECT_THAT(frequencies(0.5, 0.8), near({0, 0.8, 0, 0.2}, 0.01));
}

TEST(Sampler, CutsToTopKBeforeTheNucleusAndToMinPAfter) {
  EXPECT_THAT(frequencies(1, 1, /*top_k=*/2), near({0, 2. / 3, 0, 1. / 3}, 0.01));
  EXPECT_THAT(frequencies(1, 0.6, /*top_k=*/2), near({0, 1, 0, 0}));
  EXPECT_THAT(frequencies(1, 1, 0, /*min_p=*/0.4), near({0, 2. / 3, 0, 1. / 3}, 0.01));
}

TEST(StopStrings, HoldBackWhatMayBeTheStartOfOne) {
  const std::vector<std::string> strings{"<stop>", "##"};
  StopStrings stops(strings);
  EXPECT_EQ(stops.add("a<s"), "a");
  EXPECT_EQ(stops.add("o<st"), "<so");
  EXPECT_EQ(stops.rest(), "<st");
  EXPECT_FALSE(stops.is_stopped());
  EXPECT_EQ(stops.add("op>b##"), "");
  EXPECT_TRUE(stops.is_stopped());
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  const std::vector logits{1.F, kNaN};
  EXPECT_THAT([&] { Sampler({}, 0).pick(logits); }, fails_with("not finite"));
}

TEST(Decoder, FollowsForwardThroughChunksRewindsAndGrowth) {
  const auto model = small_model(Family::llama);
  Decoder decoder(*model, /*max_positions=*/300);
  std::vector<hub::TokenId> text = randint(0, 20, {300}).to_vector<hub::TokenId>();
  const auto check = [&](std::int64_t length) {
    const Tensor expected = select(model->forward(tensor(text, {1, 300})), 1, length - 1);
    const std::vector<float> logits = decoder.logits_after(std::span(text).first(length));
    EXPECT_THAT(Values(logits.begin(), logits.end()), near(values(expected), 1e-3)) << length;
  };
  for (const int length : {1, 2, 80, 81, 85, 40, 40, 250}) check(length);
  text[30] = (text[30] + 1) % 20;
  check(256);
  EXPECT_EQ(decoder.compilations(), 2);
  for (const int length : {257, 299, 300}) check(length);
}

}  // namespace
}  // namespace gradatim::generate
