// How a stand-in for one of NVIDIA's libraries computes on the simulated GPU. Link the target
// `simulated_cuda`.
//
//   enqueue_host_work(stream, "negate", [=] {
//     for (float& x : device_span<float>("x", address, count)) x = -x;
//   });
#pragma once

#include <cuda.h>

#include <cstddef>
#include <exception>
#include <functional>
#include <span>
#include <stdexcept>
#include <utility>

// The driver exports only C, so neither C++ objects nor exceptions cross into it.
extern "C" {

// `run` returns false if the work failed. `destroy` is called once, even if this call fails.
CUresult gradatim_simulated_enqueue(CUstream stream, const char* name, bool (*run)(void*),
                                    void (*destroy)(void*), void* closure);

// Null, with the fault reported, unless the range is aligned and lies in one live allocation.
void* gradatim_simulated_resolve(const char* operand, CUdeviceptr address, std::size_t bytes,
                                 std::size_t alignment);

// Fills a range with poison, or returns false where gradatim_simulated_resolve would fail.
bool gradatim_simulated_poison(const char* operand, CUdeviceptr address, std::size_t bytes,
                               std::size_t alignment);

// Reports a fault of the running work. Only the first is kept.
void gradatim_simulated_fault(const char* message);

// For running work: calls `wait`, during which other threads may use the driver.
void gradatim_simulated_unlocked(void (*wait)(void*), void* closure);

// From now on, the stream's work runs as early as its events allow, and no longer as late.
CUresult gradatim_simulated_hurry(CUstream stream);
}

namespace gradatim::simulated_gpu {

// Device memory that is filled with this byte reads as a NaN of every floating-point type.
inline constexpr std::byte kPoison{0xff};

// Queues `work` as if it were a kernel: it runs when the host waits, and a capture records it, to
// run at each launch of the graph. So it must own what it uses, and must not call the driver.
// If it throws, the next wait fails, and `name` and the message are printed.
[[nodiscard]] inline CUresult enqueue_host_work(CUstream stream, const char* name,
                                                std::function<void()> work) {
  using Work = std::function<void()>;
  const auto run = [](void* closure) {
    try {
      (*static_cast<Work*>(closure))();
      return true;
    } catch (const std::exception& error) {
      gradatim_simulated_fault(error.what());
      return false;
    }
  };
  const auto destroy = [](void* closure) { delete static_cast<Work*>(closure); };
  return gradatim_simulated_enqueue(stream, name, run, destroy, new Work(std::move(work)));
}

// The host's view of `count` elements of device memory, valid until the running work returns.
// Throws if they are misaligned or leave their allocation; the report then names `operand`.
template <typename T>
[[nodiscard]] std::span<T> device_span(const char* operand, CUdeviceptr address, std::size_t count,
                                       std::size_t alignment = alignof(T)) {
  if (count == 0) return {};
  void* data = gradatim_simulated_resolve(operand, address, count * sizeof(T), alignment);
  if (data == nullptr) throw std::out_of_range(operand);
  return {static_cast<T*>(data), count};
}

// For running work that waits for that of another card, which a thread of this process may drive.
// `wait` must not use device memory.
inline void wait_for_other_cards(const std::function<void()>& wait) {
  std::exception_ptr error;
  std::function<void()> caught = [&] {
    try {
      wait();
    } catch (...) {
      error = std::current_exception();
    }
  };
  gradatim_simulated_unlocked([](void* call) { (*static_cast<decltype(caught)*>(call))(); },
                              &caught);
  if (error) std::rethrow_exception(error);
}

// Destroys what a range held, as a library does to its workspace. Unlike filling a device_span,
// this costs next to nothing however large the range is. Throws as device_span does.
inline void poison(const char* operand, CUdeviceptr address, std::size_t bytes,
                   std::size_t alignment) {
  if (bytes != 0 && !gradatim_simulated_poison(operand, address, bytes, alignment)) {
    throw std::out_of_range(operand);
  }
}

}  // namespace gradatim::simulated_gpu
