// Lowering needs no device, and its commands say what they read and write.
#include <gmock/gmock.h>

#include "ir/text.h"
#include "lowering/lowering.h"
#include "lowering/memory_plan.h"
#include "passes/pipeline.h"

namespace gradatim::lowering {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

CommandList lowered(std::string_view text) {
  return lower(passes::form_kernels(ir::parse(text), {}), {.alignment = 256});
}

std::vector<std::string> places(const CommandList& list, const std::vector<View>& views) {
  std::vector<std::string> found;
  for (const View& view : views) {
    const Buffer& buffer = list.buffers[view.address.buffer];
    found.push_back(buffer.space == Buffer::Space::input    ? "input " + std::to_string(buffer.at)
                    : buffer.space == Buffer::Space::output ? "output " + std::to_string(buffer.at)
                                                            : "temporary");
  }
  return found;
}

TEST(Commands, ListWhatTheyReadAndWrite) {
  const CommandList list = lowered(R"(
    graph(%w: f32[4,4], %x: f32[4,4]) {
      %y = contract[spec="mk,kn->mn"] %x, %w; %v = sub %w, %y; store %w, %v
      return })");
  ASSERT_EQ(list.commands.size(), 2);
  EXPECT_THAT(places(list, list.commands[0].reads()), ElementsAre("input 1", "input 0"));
  EXPECT_THAT(places(list, list.commands[0].writes()), ElementsAre("temporary"));
  EXPECT_THAT(places(list, list.commands[1].reads()), ElementsAre("input 0", "temporary"));
  EXPECT_THAT(places(list, list.commands[1].writes()), ElementsAre("input 0"));
  EXPECT_FALSE(list.may_fail());
}

TEST(Commands, OfAScanCoverItsBody) {
  CommandList list = lowered(R"(
    graph(%h: f32[3], %xs: f32[5,3]) {
      %r = scan[length=5] carry(%c = %h) xs(%x = %xs) {
        %n = add %c, %x; yield %n }
      return %r })");
  plan_memory(list);
  const Command& scan = list.commands.back();
  EXPECT_THAT(places(list, scan.reads()), UnorderedElementsAre("output 0", "input 1"));
  EXPECT_THAT(places(list, scan.writes()), ElementsAre("output 0"));
  // A row of three floats keeps only the alignment of one.
  const std::vector<Buffer>& inside = std::get<Repeat>(scan.operation).body->buffers;
  EXPECT_EQ(inside[0].alignment, 256);
  EXPECT_EQ(inside[1].alignment, 4);
}

TEST(Commands, MayFailOnAnIndexThatNothingHasChecked) {
  EXPECT_TRUE(lowered(R"(
    graph(%x: f32[4], %i: i64[2]) { %y = gather[axis=0] %x, %i; return %y })")
                  .may_fail());
}

}  // namespace
}  // namespace gradatim::lowering
