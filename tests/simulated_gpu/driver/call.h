// What every entry point of the driver does before and after its own work. `name` is `__func__`.
#pragma once

#include <cstdio>

#include "driver/state.h"

namespace gradatim::simulated_gpu {

inline void report(std::string_view subject, std::string_view message) {
  fmt::print(stderr, "simulated GPU: {}: {}\n", subject, message);
}

// Turns a Refusal into its code. It takes no lock.
template <typename Body>
CUresult catch_refusal(const char* name, const Body& body) {
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (!refusal.reason.empty()) report(name, refusal.reason);
    return refusal.code;
  }
}

// A call that needs cuInit, but no context.
template <typename Body>
CUresult call(const char* name, const Body& body) {
  return catch_refusal(name, [&] {
    const std::scoped_lock lock(state().mutex);
    require(!state().contexts.empty(), CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    body();
  });
}

// The top of this thread's stack of contexts. Refuses if there is none, or after a fault.
[[nodiscard]] Context& current_context();

// A call whose body takes the current context.
template <typename Body>
CUresult call_in_context(const char* name, const Body& body) {
  return call(name, [&] { body(current_context()); });
}

// What a pointer parameter points to.
template <typename T>
T& pointee(T* parameter) {
  require(parameter != nullptr, CUDA_ERROR_INVALID_VALUE, "a pointer parameter is null");
  return *parameter;
}

inline void require_flags_among(unsigned flags, unsigned simulated) {
  require((flags & ~simulated) == 0, CUDA_ERROR_INVALID_VALUE,
          "the flags {:#x} are invalid, or not simulated", flags);
}

}  // namespace gradatim::simulated_gpu
