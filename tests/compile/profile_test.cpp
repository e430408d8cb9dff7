#include <gradatim/gradatim.h>

#include <sstream>

#include "base/files.h"
#include "support/scratch.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Profile profile_of_a_product(const std::string& name) {
  auto step = compile(
      [&](const Tensor& x) {
        const auto scope = trace_scope(name);
        const Tensor y = matmul(x, x);
        return std::pair{y, grad(sum(tanh(y)), x)};
      },
      {.profile = true});
  step(ones({8, 8}));
  step(ones({8, 8}));
  return step.profile();
}

TEST(Profile, ListsEachCallWithItsOriginAndWork) {
  const Profile profile = profile_of_a_product("block");
  EXPECT_EQ(profile.events.at(0).name, "record");
  const Profile::Event& product = profile.events.at(1);
  EXPECT_EQ(product.phase, Phase::forward);
  EXPECT_EQ(product.file, __FILE__);
  EXPECT_EQ(product.flops, 2 * 8 * 8 * 8);
  EXPECT_EQ(product.bytes, 3 * 8 * 8 * 4);
  EXPECT_EQ(profile.events.back().phase, Phase::backward);
  for (std::size_t i = 1; i < profile.events.size(); ++i) {
    EXPECT_EQ(profile.events[i].scope, "block");
    EXPECT_GE(profile.events[i].start_seconds, profile.events[i - 1].start_seconds);
  }
}

TEST(Profile, PrintsScopesByTimeWithLayersMerged) {
  const Profile profile{
      .events = {{"a", "layers.0.mlp", Phase::backward, "", 0, 0, 0.25, 1'000'000'000, 0},
                 {"a", "layers.11.mlp", Phase::backward, "", 0, 0, 0.25, 0, 2'000'000'000},
                 {"b", "head", Phase::forward, "", 0, 0, 0.4},
                 {"record", "", Phase::forward, "", 0, 0, 0.1}},
      .seconds = 1};
  std::ostringstream text;
  text << profile;
  EXPECT_EQ(text.str(),
            "A step of 1000.000 ms, 90.0% of it in a scope\n"
            "        ms  share  GFLOP/s    GB/s  phase     scope\n"
            "   500.000  50.0%      2.0     4.0  backward  layers.*.mlp\n"
            "   400.000  40.0%      0.0     0.0  forward   head\n"
            "   100.000  10.0%      0.0     0.0            (record)\n");
}

TEST(Profile, MustBeAskedFor) {
  auto step = compile([] {});
  step();
  EXPECT_THAT([&] { step.profile(); }, fails_with(".profile = true"));
}

using ProfileFile = ScratchTest;

TEST_F(ProfileFile, KeepsAScopeAsText) {
  profile_of_a_product("a\"}\n\xff").save(folder / "trace.json");
  EXPECT_THAT(read_file(folder / "trace.json"),
              AllOf(HasSubstr("traceEvents"), HasSubstr("\"a\\\"}\\n\xEF\xBF\xBD\"")));
}

}  // namespace
}  // namespace gradatim
