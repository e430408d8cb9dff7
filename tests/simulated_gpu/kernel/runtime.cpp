// The functions that kernels call, with the meanings that PTX gives their operands.
#include "kernel/abi.h"
#include "kernel/block_runner.h"

namespace gradatim::simulated_gpu::runtime {
namespace {

using Kind = BlockRunner::Stop::Kind;

void require_whole_warp(std::uint32_t members) {
  if (members == 0xffff'ffff) return;
  BlockRunner::current().abort(
      {CUDA_ERROR_LAUNCH_FAILED, fmt::format("the member mask {:#x} is not simulated", members)});
}

}  // namespace

void* translate(Address address, std::uint64_t bytes, std::uint64_t alignment, AccessKind kind) {
  return BlockRunner::current().translate(address, bytes, alignment, kind);
}

std::uint32_t read_register(SpecialRegister which) {
  return BlockRunner::current().read_register(which);
}

void block_barrier(std::uint32_t site, std::uint32_t barrier) {
  if (barrier != 0) {
    BlockRunner::current().abort({CUDA_ERROR_LAUNCH_FAILED, "only barrier 0 is simulated"});
  }
  BlockRunner::current().wait_at({Kind::block_barrier, site});
}

void warp_barrier(std::uint32_t site, std::uint32_t members) {
  require_whole_warp(members);
  BlockRunner::current().wait_at({Kind::warp_barrier, site});
}

std::uint32_t shuffle_butterfly(std::uint32_t site, std::uint32_t members, std::uint32_t value,
                                std::uint32_t lane_mask, std::uint32_t clamp) {
  require_whole_warp(members);
  BlockRunner& block = BlockRunner::current();
  // `clamp` packs a segment mask and a last lane. A lane whose partner is past that reads itself.
  const std::uint32_t segment = (clamp >> 8) % kWarpSize;
  const std::uint32_t last = (block.lane() & segment) | ((clamp % kWarpSize) & ~segment);
  const std::uint32_t partner = block.lane() ^ (lane_mask % kWarpSize);
  return block.shuffle(site, value, partner <= last ? partner : block.lane());
}

void trap() { BlockRunner::current().abort({CUDA_ERROR_LAUNCH_FAILED, "the kernel traps"}); }

}  // namespace gradatim::simulated_gpu::runtime
