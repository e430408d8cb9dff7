#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include "support/errors.h"

namespace gradatim {
namespace {

TEST(Recompilation, NamesTheAxisThatKeepsChangingOnce) {
  auto step = compile([](const Tensor& /*w*/, const Tensor& x) { return x; });
  const std::string text = printed_by([&] {
    for (int length = 1; length < 16; ++length) step(ones({2}), ones({2, length}));
  });
  EXPECT_THAT(text, testing::HasSubstr("axis 1 of argument 1 (3, 4, 5, 6, 7, 8, ...)"));
  EXPECT_THAT(text, testing::HasSubstr("pad that axis to a multiple of 8"));
  EXPECT_EQ(std::ranges::count(text, '\n'), 1);
}

TEST(Recompilation, NamesTheLineOfANumberThatKeepsChanging) {
  auto step = compile([](const Tensor& x, double rate) { return x * rate; });
  const std::string text = printed_by([&] {
    for (int i = 2; i < 16; ++i) step(ones({2}), i);
  });
  EXPECT_THAT(text, testing::HasSubstr("recompilation_test.cpp"));
  EXPECT_THAT(text, testing::HasSubstr("scalar(number)"));
  EXPECT_EQ(std::ranges::count(text, '\n'), 1);
}

TEST(Recompilation, BucketsAndPreparedShapesGetNoWarning) {
  auto step = compile([](const Tensor& x) { return x; });
  const std::string text = printed_by([&] {
    for (int length = 1; length < 16; ++length) step.prepare(ones({length}));
    for (int length = 1; length < 16; ++length) step(ones({length}));
    for (int i = 0; i < 36; ++i) step(ones({16 * (1 + i % 12)}));
  });
  EXPECT_EQ(text, "");
}

}  // namespace
}  // namespace gradatim
