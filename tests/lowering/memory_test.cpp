#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "lowering/arena.h"
#include "lowering/occupancy.h"
#include "lowering/spacing.h"
#include "lowering/view.h"

namespace gradatim::lowering {
namespace {

TEST(Arena, NeverOverlapsBuffersThatLiveAtOnce) {
  std::mt19937 random(0);
  std::vector<Lifetime> buffers(300);
  for (Lifetime& buffer : buffers) {
    const int first = static_cast<int>(random() % 100);
    buffer = {static_cast<std::int64_t>(random() % 80) * 64, first,
              first + static_cast<int>(random() % 10)};
  }
  const Arena arena = plan_arena(buffers);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_EQ(arena.offsets[i] % 64, 0);
    EXPECT_LE(arena.offsets[i] + buffers[i].bytes, arena.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      const bool at_once =
          buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last;
      const bool overlap = arena.offsets[i] < arena.offsets[j] + buffers[j].bytes &&
                           arena.offsets[j] < arena.offsets[i] + buffers[i].bytes;
      EXPECT_FALSE(at_once && overlap) << i << " and " << j;
    }
  }
}

TEST(Arena, ReusesTheSpaceOfDeadBuffers) {
  EXPECT_EQ(plan_arena(std::vector<Lifetime>{{640, 0, 1}, {640, 1, 2}, {640, 2, 3}}).bytes, 1280);
}

TEST(Arena, SpacesBuffersOnlyWithinThePeak) {
  const std::vector<Lifetime> chain{{640, 1, 2}, {640, 2, 3}, {640, 3, 4}};
  EXPECT_EQ(plan_spaced_arena(chain).bytes, 1280);

  std::vector<Lifetime> after_a_peak = chain;
  after_a_peak.push_back({6400, 0, 0});
  const Arena arena = plan_spaced_arena(after_a_peak);
  EXPECT_EQ(arena.bytes, 6400);
  EXPECT_NE(arena.offsets[2], arena.offsets[0]);
}

TEST(Occupancy, FindsTheGapThatASearchOfEveryByteFinds) {
  std::mt19937 random(0);
  for (const int commands : {1, 5, 37, 64}) {
    Occupancy occupancy(commands);
    std::vector is_taken(commands, std::vector<bool>(600));
    for (int buffer = 0; buffer < 100; ++buffer) {
      const int bytes = 1 + static_cast<int>(random() % 5);
      const int first = static_cast<int>(random() % commands);
      const int last = first + static_cast<int>(random() % (commands - first) >> buffer % 4);
      const auto life = std::span(is_taken).subspan(first, last - first + 1);
      int offset = 0;
      for (int byte = 0; byte < offset + bytes; ++byte) {
        if (std::ranges::any_of(life, [&](const auto& row) { return row[byte]; }))
          offset = byte + 1;
      }
      ASSERT_EQ(occupancy.take_lowest_gap(bytes, first, last), offset);
      for (std::vector<bool>& row : life) std::fill_n(row.begin() + offset, bytes, true);
    }
  }
}

TEST(View, ReshapesWithoutACopyWhereStridesAllow) {
  const View dense = View::dense({0}, {DType::f32, {2, 3, 4}});
  const auto strides = [](const std::optional<View>& view) {
    return view ? view->strides : Strides{};
  };
  EXPECT_EQ(strides(dense.sliced(2, 0, 2, 1).reshaped({6, 2})), (Strides{16, 4}));
  EXPECT_EQ(strides(dense.transposed({2, 0, 1}).reshaped({2, 2, 6})), (Strides{8, 4, 16}));
  EXPECT_FALSE(dense.transposed({2, 0, 1}).reshaped({24}));
}

}  // namespace
}  // namespace gradatim::lowering
