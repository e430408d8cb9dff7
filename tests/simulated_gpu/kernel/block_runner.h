#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernel/block_memory.h"
#include "kernel/launch.h"

namespace gradatim::simulated_gpu {

class Fiber;

enum class Order { ascending, descending };

// Runs the blocks of one launch, each thread on a fiber. Threads are as far out of step as a card
// allows: a lane runs until it must wait for its warp, and a warp until it must wait for its block.
class BlockRunner {
 public:
  // Where a thread has stopped. `site` tells a kernel's barriers and shuffles apart.
  struct Stop {
    enum class Kind { start, exit, block_barrier, warp_barrier, shuffle };
    Kind kind = Kind::start;
    std::uint32_t site = 0;
    bool operator==(const Stop&) const = default;
  };

  BlockRunner(const Launch& launch, const AddressSpace& device);

  // Throws a Fault. Blocks are numbered along x first.
  void run(std::uint64_t block, Order order, WriteLog* log);

  // The rest is called on the running thread's fiber, by the runtime of kernel/abi.h.
  [[nodiscard]] static BlockRunner& current();
  [[nodiscard]] void* translate(Address address, std::uint64_t bytes, std::uint64_t alignment,
                                AccessKind kind);
  [[nodiscard]] std::uint32_t read_register(SpecialRegister which) const;
  [[nodiscard]] std::uint32_t lane() const { return thread_ % kWarpSize; }
  void wait_at(Stop stop);
  [[nodiscard]] std::uint32_t shuffle(std::uint32_t site, std::uint32_t value,
                                      std::uint32_t source);
  // Ends the launch, leaving the fiber where it is.
  [[noreturn]] void abort(Fault fault);

 private:
  struct Thread {
    Stop stop;
    // At a shuffle, what it offers and which lane it reads. Afterwards, what it has read.
    std::uint32_t offered = 0;
    std::uint32_t source = 0;
    std::uint32_t received = 0;
  };

  static void fiber_body();
  void run_threads();
  void run_warps();
  Stop run_warp(std::uint32_t warp);
  void resume(std::uint32_t thread);
  [[nodiscard]] std::uint32_t in_order(std::uint32_t index, std::uint32_t count) const;
  [[noreturn]] void diverged(std::uint32_t thread, std::uint32_t other) const;

  const Launch& launch_;
  BlockMemory memory_;
  std::vector<Thread> threads_;
  std::span<Fiber* const> fibers_;
  Order order_ = Order::ascending;
  std::uint32_t block_x_ = 0;
  std::uint32_t block_y_ = 0;
  std::uint32_t thread_ = 0;
  Fiber* fiber_ = nullptr;
  std::optional<Fault> fault_;
};

}  // namespace gradatim::simulated_gpu
