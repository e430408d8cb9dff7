#include <gmock/gmock.h>

#include "base/units.h"
#include "support/errors.h"
#include "support/scratch.h"
#include "trainer/loop/training_step.h"

namespace gradatim::trainer {
namespace {

using Memory = ScratchTest;

TEST_F(Memory, SizesNeedAUnit) {
  EXPECT_EQ(parse_bytes("2400MiB"), 2400_MiB);
  EXPECT_EQ(parse_bytes("1.5 gb"), 1'500'000'000);
  for (const char* bad :
       {"", "2400", "MiB", "2G", "0MiB", "-1GiB", "1,5GiB", "nanGiB", "9999999TiB"}) {
    EXPECT_EQ(parse_bytes(bad), std::nullopt) << bad;
  }
}

TEST_F(Memory, TheLimitIsTheLeastOfAllCgroups) {
  const std::int64_t machine = os::memory_limit(folder);
  put("proc/self/cgroup", "4:memory:/old\n0::/a/b\n");
  put("sys/fs/cgroup/a/b/memory.max", "max\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(os::memory_limit(folder), machine);
  put("sys/fs/cgroup/a/memory.max", "2000\n");
  EXPECT_EQ(os::memory_limit(folder), 2000);
  put("sys/fs/cgroup/a/memory.high", "max\n");
  std::int64_t high = 2000;
  for (const std::string level : {"a/b/", "a/", ""}) {
    put("sys/fs/cgroup/" + level + "memory.high", std::to_string(high -= 100) + "\n");
    EXPECT_EQ(os::memory_limit(folder), high);
  }
  put("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "1000\n");
  EXPECT_EQ(os::memory_limit(folder), 1000);
}

TEST_F(Memory, ASmallMachineGetsABudget) {
  put("config.json", R"({"model_type": "llama", "vocab_size": 100, "hidden_size": 64,
      "intermediate_size": 256, "num_hidden_layers": 6, "num_attention_heads": 2})");
  const Settings settings{.model = {.name = folder}, .train = {.batch = 512}};
  Learner learner(settings, hub::ModelSource(folder.string()), {});
  TrainingStep step(settings, learner, {}, {.train = {learner.batching()}});
  EXPECT_EQ(step.prepare(64_GiB), std::nullopt);
  const std::int64_t fastest = step.process_bytes();
  const std::optional<std::int64_t> chosen = step.prepare(fastest);
  ASSERT_LT(chosen.value_or(fastest), fastest);
  EXPECT_LE(step.process_bytes(), *chosen);
  EXPECT_THAT([&] { step.prepare(100_MiB); }, fails_with("this machine's memory"));
}

}  // namespace
}  // namespace gradatim::trainer
