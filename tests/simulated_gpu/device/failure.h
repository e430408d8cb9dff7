// The two ways in which the simulated GPU fails.
#pragma once

#include <cuda.h>
#include <fmt/format.h>

#include <string>
#include <utility>

namespace gradatim::simulated_gpu {

// A call is invalid, and returns `code`. Errors that correct programs meet, such as running out of
// memory, have no reason and print nothing.
struct Refusal {
  CUresult code;
  std::string reason;
};

// Queued work went wrong. As on a card, every later call returns `code`.
struct Fault {
  CUresult code;
  std::string message;
};

template <typename... Args>
[[noreturn]] void refuse(CUresult code, fmt::format_string<Args...> reason, Args&&... args) {
  throw Refusal{code, fmt::format(reason, std::forward<Args>(args)...)};
}

template <typename... Args>
void require(bool condition, CUresult code, fmt::format_string<Args...> reason, Args&&... args) {
  if (!condition) refuse(code, reason, std::forward<Args>(args)...);
}

}  // namespace gradatim::simulated_gpu
