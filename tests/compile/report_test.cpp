#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

namespace gradatim {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(Report, FollowsTheArenaFromTaskToTask) {
  // Each product is read by the next alone, and the last is the output.
  auto step = compile([](const Tensor& x) {
    Tensor y = x;
    for (int i = 0; i < 4; ++i) y = matmul(y, x);
    return y;
  });
  step.prepare(ones({16, 16}));
  const Report report = step.report();
  EXPECT_THAT(report.live_bytes_by_task,
              ElementsAre(Pair(Phase::forward, ElementsAre(1_KiB, 2_KiB, 2_KiB, 1_KiB))));
  EXPECT_THAT(report.live_bytes, ElementsAre(Pair(Phase::forward, 2_KiB)));
}

TEST(Report, SharesTheCompileTimeOutAmongThePasses) {
  auto step = compile([](const Tensor& x) { return exp(matmul(x, x)); });
  step.prepare(ones({16, 16}));
  const Report report = step.report();
  std::vector<std::string> names;
  double total = 0;
  for (const auto& [name, seconds] : report.passes) {
    EXPECT_THAT(names, testing::Not(testing::Contains(name)));
    names.push_back(name);
    total += seconds;
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"simplify", "fuse", "lower", "kernels"}));
  EXPECT_DOUBLE_EQ(total, report.compile_seconds);
}

}  // namespace
}  // namespace gradatim
