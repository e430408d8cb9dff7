#include "trainer/report/metrics_log.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include "base/files.h"
#include "base/hash.h"
#include "support/scratch.h"

namespace gradatim::trainer {
namespace {

using MetricsFile = ScratchTest;

std::int64_t heap_in_use() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

Metrics evaluated_step(std::int64_t step) {
  return {step, static_cast<double>(step % 7), 1, 1e-4, 500, 0.25, 2.5};
}

TEST_F(MetricsFile, ALongRunAndItsResumptionHoldNoLines) {
  constexpr std::int64_t kSteps = 30'000;
  const std::filesystem::path path = folder / "metrics.jsonl";
  const std::int64_t before = heap_in_use();
  {
    MetricsLog log(path, 0);
    log.add({.eval_loss = 3});
    for (std::int64_t step = 1; step <= kSteps; ++step) log.add(evaluated_step(step));
    EXPECT_LT(heap_in_use() - before, 256 << 10);
  }
  const Hash whole = hash_bytes(read_file(path));

  MetricsLog resumed(path, kSteps - 1);
  EXPECT_LT(heap_in_use() - before, 256 << 10);
  resumed.add(evaluated_step(kSteps));
  EXPECT_EQ(hash_bytes(read_file(path)), whole);
  EXPECT_EQ(resumed.history().tokens, 500 * kSteps);
  EXPECT_EQ(resumed.history().eval_loss_ends.first, 3);
}

}  // namespace
}  // namespace gradatim::trainer
