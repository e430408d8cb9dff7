#include "base/fork.h"

#include <gradatim/gradatim.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/threads.h"

namespace gradatim {
namespace {

// A child that hangs is ended by the alarm.
bool holds_in_a_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(claim() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

int team_size(int threads) {
  std::atomic<int> size = 0;
  run_on_team(threads, [&] { ++size; });
  return size;
}

TEST(Fork, AChildAndItsChildGetWholeTeams) {
  ASSERT_EQ(team_size(3), 3);
  EXPECT_TRUE(holds_in_a_child(
      [] { return team_size(3) == 3 && holds_in_a_child([] { return team_size(2) == 2; }); }));
}

TEST(Fork, AChildRunsAndCompilesToTheSameBits) {
  const Tensor images = evaluate(randn({4, 8, 24, 24}));
  const Tensor filters = evaluate(randn({8, 8, 3, 3}));
  const auto products = [&](const Tensor& x) {
    const Tensor rows = reshape(conv2d(x, filters), {88, 176});
    return tanh(matmul(transpose(rows, 0, 1), rows));
  };
  auto step = compile(products, {.threads = 2});
  const std::vector<float> expected = step(images).to_vector<float>();
  EXPECT_TRUE(holds_in_a_child([&] {
    return step(images).to_vector<float>() == expected &&
           compile(products, {.threads = 2})(images).to_vector<float>() == expected;
  }));
}

TEST(Fork, WaitsForTheStepsOfOtherThreads) {
  Buffer counts(zeros({1 << 18}));
  auto step = compile(
      [&] {
        counts = counts + 1;
        return amax(counts) - amin(counts);
      },
      {.threads = 2, .record_once = true});
  step();
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) step();
  });
  for (int i = 0; i < 10; ++i)
    ASSERT_TRUE(holds_in_a_child([&] { return step().item<float>() == 0; }));
}

}  // namespace
}  // namespace gradatim
