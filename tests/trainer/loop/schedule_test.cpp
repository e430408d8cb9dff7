#include "trainer/loop/schedule.h"

#include <gmock/gmock.h>

namespace gradatim::trainer {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

TEST(Schedule, WarmsUpThenDecays) {
  const auto expect_rates = [](Schedule schedule, const std::vector<double>& expected) {
    std::vector<double> rates;
    for (int done = 0; done < 5; ++done) {
      rates.push_back(learning_rate({.lr = 12, .schedule = schedule, .warmup = 2}, done, 5));
    }
    EXPECT_THAT(rates, Pointwise(DoubleNear(1e-12), expected));
  };
  expect_rates(Schedule::constant, {0, 6, 12, 12, 12});
  expect_rates(Schedule::linear, {0, 6, 12, 8, 4});
  expect_rates(Schedule::cosine, {0, 6, 12, 9, 3});
}

TEST(Schedule, AFractionalWarmUpIsAPartOfTheRun) {
  EXPECT_EQ(warmup_steps({.warmup = 0.03}, 1000), 30);
  EXPECT_EQ(warmup_steps({.warmup = 0.03}, 10), 1);
  EXPECT_EQ(warmup_steps({.warmup = 1}, 1000), 1);
  EXPECT_DOUBLE_EQ(learning_rate({.lr = 12, .warmup = 0.5}, 1, 8), 3);
}

}  // namespace
}  // namespace gradatim::trainer
