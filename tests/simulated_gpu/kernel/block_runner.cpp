#include "kernel/block_runner.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "kernel/fiber.h"

namespace gradatim::simulated_gpu {
namespace {

using StopKind = BlockRunner::Stop::Kind;

BlockRunner* running_block = nullptr;

// All launches share their fibers, which are slow to make.
std::span<Fiber* const> shared_fibers(std::size_t count, void (*body)()) {
  static std::array<Fiber*, kMaxThreads> fibers{};
  for (Fiber*& fiber : std::span(fibers).first(count)) {
    if (fiber == nullptr) fiber = new Fiber(body);
  }
  return std::span(fibers).first(count);
}

std::string describe_stop(BlockRunner::Stop stop) {
  if (stop.kind == StopKind::exit) return "has exited";
  return fmt::format("waits at {} {}", stop.kind == StopKind::shuffle ? "shuffle" : "barrier",
                     stop.site);
}

}  // namespace

BlockRunner::BlockRunner(const Launch& launch, const AddressSpace& device)
    : launch_(launch),
      memory_(launch, device),
      threads_(launch.block_size),
      fibers_(shared_fibers(launch.kernel->synchronizes != 0 ? launch.block_size : 1, fiber_body)) {
}

void BlockRunner::run(std::uint64_t block, Order order, WriteLog* log) {
  running_block = this;
  block_x_ = block % launch_.grid_x;
  block_y_ = block / launch_.grid_x;
  order_ = order;
  memory_.start_block(log);
  if (launch_.kernel->synchronizes != 0) {
    run_warps();
  } else {
    resume(0);
  }
}

void BlockRunner::fiber_body() { running_block->run_threads(); }

// Threads that never wait share one fiber, which they need only so that a fault can leave them.
void BlockRunner::run_threads() {
  const KernelDescriptor& kernel = *launch_.kernel;
  if (kernel.synchronizes != 0) {
    kernel.entry(launch_.arguments.data());
    threads_[thread_].stop = {StopKind::exit};
    return;
  }
  for (std::uint32_t i = 0; i < launch_.block_size; ++i) {
    thread_ = in_order(i, launch_.block_size);
    kernel.entry(launch_.arguments.data());
  }
}

void BlockRunner::run_warps() {
  std::ranges::fill(threads_, Thread{});
  const std::uint32_t warps = (launch_.block_size + kWarpSize - 1) / kWarpSize;
  // A thread at the barrier that ends this round. As on a card, it does not wait for warps that
  // have exited.
  std::optional<std::uint32_t> waiting;
  do {
    waiting.reset();
    for (std::uint32_t i = 0; i < warps; ++i) {
      const std::uint32_t warp = in_order(i, warps);
      const Stop stop = run_warp(warp);
      if (stop.kind == StopKind::exit) continue;
      if (waiting && threads_[*waiting].stop != stop) diverged(*waiting, warp * kWarpSize);
      waiting = warp * kWarpSize;
    }
  } while (waiting);
}

// Runs a warp to its next block barrier or to its exit.
BlockRunner::Stop BlockRunner::run_warp(std::uint32_t warp) {
  const std::uint32_t first = warp * kWarpSize;
  const std::uint32_t count = std::min(kWarpSize, launch_.block_size - first);
  const std::span<Thread> lanes(&threads_[first], count);
  const Stop& stop = lanes[0].stop;
  while (stop.kind != StopKind::exit) {
    for (std::uint32_t i = 0; i < count; ++i) resume(first + in_order(i, count));
    for (std::uint32_t i = 1; i < count; ++i) {
      if (lanes[i].stop != stop) diverged(first, first + i);
    }
    if (stop.kind == StopKind::exit || stop.kind == StopKind::block_barrier) break;
    if (count < kWarpSize) {
      throw Fault{CUDA_ERROR_LAUNCH_FAILED, fmt::format("warp {} {}, but has only {} lanes", warp,
                                                        describe_stop(stop), count)};
    }
    for (Thread& thread : lanes) thread.received = lanes[thread.source].offered;
  }
  return stop;
}

void BlockRunner::resume(std::uint32_t thread) {
  thread_ = thread;
  fiber_ = fibers_[thread];
  fiber_->resume();
  if (fault_) {
    throw Fault{fault_->code, fmt::format("thread {} of block ({}, {}): {}", thread_, block_x_,
                                          block_y_, fault_->message)};
  }
}

std::uint32_t BlockRunner::in_order(std::uint32_t index, std::uint32_t count) const {
  return order_ == Order::ascending ? index : count - 1 - index;
}

void BlockRunner::diverged(std::uint32_t thread, std::uint32_t other) const {
  throw Fault{CUDA_ERROR_LAUNCH_FAILED,
              fmt::format("block ({}, {}) diverges: thread {} {}, but thread {} {}", block_x_,
                          block_y_, thread, describe_stop(threads_[thread].stop), other,
                          describe_stop(threads_[other].stop))};
}

BlockRunner& BlockRunner::current() { return *running_block; }

void* BlockRunner::translate(Address address, std::uint64_t bytes, std::uint64_t alignment,
                             AccessKind kind) {
  // A memcpy of no bytes may be given any address.
  if (bytes == 0) return nullptr;
  const Access access{address, bytes, alignment, launch_.card};
  std::byte* host = memory_.translate(access, kind, thread_);
  if (host == nullptr) abort(memory_.diagnose(access, kind));
  return host;
}

std::uint32_t BlockRunner::read_register(SpecialRegister which) const {
  switch (which) {
    case SpecialRegister::tid_x: return thread_;
    case SpecialRegister::ntid_x: return launch_.block_size;
    case SpecialRegister::ctaid_x: return block_x_;
    case SpecialRegister::ctaid_y: return block_y_;
    case SpecialRegister::nctaid_x: return launch_.grid_x;
    case SpecialRegister::nctaid_y: return launch_.grid_y;
  }
  std::abort();
}

void BlockRunner::wait_at(Stop stop) {
  threads_[thread_].stop = stop;
  fiber_->suspend();
}

std::uint32_t BlockRunner::shuffle(std::uint32_t site, std::uint32_t value, std::uint32_t source) {
  Thread& thread = threads_[thread_];
  thread.offered = value;
  thread.source = source;
  wait_at({StopKind::shuffle, site});
  return thread.received;
}

void BlockRunner::abort(Fault fault) {
  fault_ = std::move(fault);
  fiber_->suspend();
  // Nothing runs after a fault.
  std::abort();
}

}  // namespace gradatim::simulated_gpu
