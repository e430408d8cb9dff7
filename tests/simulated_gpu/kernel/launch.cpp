// A race shows as results that depend on the order of threads. So a sample of the blocks runs
// twice, from the same memory: in descending order of blocks, warps and lanes, then in ascending
// order. The sample is the two ends of the grid, where the special cases are, and all of a small
// one.
#include "kernel/launch.h"

#include <algorithm>
#include <ranges>

#include "kernel/block_runner.h"
#include "kernel/write_log.h"

namespace gradatim::simulated_gpu {
namespace {

constexpr std::uint64_t kSampledThreads = 16384;

// Leaves memory as either order does.
void run_in_both_orders(BlockRunner& runner, const std::vector<std::uint64_t>& blocks,
                        const AddressSpace& memory) {
  WriteLog descending;
  for (const std::uint64_t block : std::views::reverse(blocks)) {
    runner.run(block, Order::descending, &descending);
  }
  descending.keep_results();
  descending.undo();

  WriteLog ascending;
  for (const std::uint64_t block : blocks) runner.run(block, Order::ascending, &ascending);
  ascending.keep_results();

  // Either order may write bytes that the other leaves alone, so each is checked against the other.
  std::optional<Address> difference = descending.first_difference();
  if (!difference) {
    ascending.undo();
    descending.redo();
    difference = ascending.first_difference();
  }
  if (difference) {
    const Allocation& allocation = *memory.find(*difference);
    throw Fault{CUDA_ERROR_LAUNCH_FAILED,
                fmt::format("a race: byte {} of an allocation of {} bytes depends on the order of "
                            "the threads",
                            *difference - allocation.address, allocation.buffer.size())};
  }
}

}  // namespace

void run_launch(const Launch& launch, const AddressSpace& memory) {
  const std::uint64_t blocks = std::uint64_t{launch.grid_x} * launch.grid_y;
  const std::uint64_t at_each_end = kSampledThreads / launch.block_size / 2;
  const std::uint64_t middle_begin = std::min(blocks, at_each_end);
  const std::uint64_t middle_end = std::max(middle_begin, blocks - middle_begin);

  std::vector<std::uint64_t> sample;
  for (std::uint64_t block = 0; block < middle_begin; ++block) sample.push_back(block);
  for (std::uint64_t block = middle_end; block < blocks; ++block) sample.push_back(block);

  BlockRunner runner(launch, memory);
  run_in_both_orders(runner, sample, memory);
  for (std::uint64_t block = middle_begin; block < middle_end; ++block) {
    runner.run(block, Order::ascending, nullptr);
  }
}

}  // namespace gradatim::simulated_gpu
