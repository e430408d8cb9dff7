// What the entry points of NCCL share.
#pragma once

#include <fmt/format.h>
#include <nccl.h>

#include <string>

namespace gradatim::simulated_gpu {

struct NcclError {
  ncclResult_t result;
  std::string reason;
};

template <typename... Arguments>
void demand(bool condition, ncclResult_t result, fmt::format_string<Arguments...> reason,
            Arguments&&... arguments) {
  if (!condition)
    throw NcclError{result, fmt::format(reason, std::forward<Arguments>(arguments)...)};
}

// Prints the reason, and keeps it for ncclGetLastError.
ncclResult_t keep_error(const char* name, const NcclError& error);

// Turns an NcclError into its result. `name` is `__func__`.
template <typename Body>
ncclResult_t catch_error(const char* name, const Body& body) {
  try {
    body();
    return ncclSuccess;
  } catch (const NcclError& error) {
    return keep_error(name, error);
  }
}

}  // namespace gradatim::simulated_gpu
