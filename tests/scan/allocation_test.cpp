#include <gradatim/gradatim.h>

#include <atomic>
#include <cstdlib>

#include "support/tensors.h"

namespace {
std::atomic<long> allocations = 0;
}

// The sanitizers bring their own, and count on seeing both ends of every block.
#ifndef __SANITIZE_ADDRESS__
void* operator new(std::size_t size) {
  ++allocations;
  if (void* block = std::malloc(size)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
#endif

namespace gradatim {
namespace {

TEST(Scan, AllocatesNothingForAStep) {
  std::vector<long> counts;
  for (const int length : {100, 10'000}) {
    std::vector<Tensor> first;
    for (int i = 0; i < 50; ++i) first.push_back(scalar(0.0F));
    const auto increment = [](std::vector<Tensor> carries, std::tuple<> none) {
      for (Tensor& carry : carries) carry += 1;
      return std::pair{carries, none};
    };
    auto step = compile([&] { return scan(increment, first, {}, {.length = length}).first; });
    step();
    const long before = allocations;
    const std::vector<Tensor> last = step();
    counts.push_back(allocations - before);
    for (const Tensor& carry : last) EXPECT_EQ(carry.item<float>(), length);
    EXPECT_EQ(count_of(step.ir("plan"), "native loop"), 1);
  }
  EXPECT_EQ(counts[0], counts[1]);
#ifndef __SANITIZE_ADDRESS__
  EXPECT_GT(counts[0], 0);
#endif
}

}  // namespace
}  // namespace gradatim
