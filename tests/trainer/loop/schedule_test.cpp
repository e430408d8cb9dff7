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

}  // namespace
}  // namespace gradatim::trainer
