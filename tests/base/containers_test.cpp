#include <gmock/gmock.h>

#include <optional>
#include <random>

#include "base/copy_on_write.h"
#include "base/members.h"
#include "base/small_vector.h"

namespace gradatim {
namespace {

TEST(SmallVector, DoesWhatAVectorDoes) {
  std::mt19937 random(0);
  SmallVector<int, 3> ours;
  std::vector<int> theirs;
  for (int step = 0; step < 2000; ++step) {
    const std::size_t place = random() % (theirs.size() + 1);
    const auto change = [&, kind = random() % 6](auto& list) {
      auto copy = list;
      switch (kind) {
        case 0: list.push_back(step); break;
        case 1: list.insert(list.begin() + place, step); break;
        case 2: list.erase(list.begin() + place / 2, list.begin() + place); break;
        case 3: list.resize(step % 9, step); break;
        case 4: list = std::move(copy); break;
        default: list = copy = {step, -step};
      }
    };
    change(ours);
    change(theirs);
    ASSERT_THAT(ours, testing::ElementsAreArray(theirs)) << step;
  }
}

TEST(CopyOnWrite, AChangeLeavesOtherCopiesAlone) {
  CopyOnWrite<std::vector<int>> first;
  EXPECT_TRUE(first->empty());
  first.write().push_back(1);
  CopyOnWrite second = first;
  EXPECT_TRUE(second.is_shared_with(first));
  second.write().push_back(2);
  EXPECT_THAT(*first, testing::ElementsAre(1));
  EXPECT_THAT(*second, testing::ElementsAre(1, 2));
}

TEST(Members, AreFoundWhateverTheirTypes) {
  struct Inner {
    int a, b;
  };
  struct Outer {
    Inner inner;
    std::optional<Inner> maybe;
    bool flag = true;
  } outer{};
  auto [inner, maybe, flag] = members_of(outer);
  EXPECT_EQ(&inner, &outer.inner);
  EXPECT_EQ(&maybe, &outer.maybe);
  EXPECT_EQ(&flag, &outer.flag);
}

}  // namespace
}  // namespace gradatim
