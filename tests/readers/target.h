// Each target feeds one reader. An Error is a fine answer to any input; all else is a fault.
#pragma once

#include <gradatim/base.h>

#include <cstdlib>
#include <optional>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

// For `replay.cpp`: whether the latest input was read to its end.
inline bool was_accepted = false;

// Nothing if `read` refuses its input.
template <class Read>
auto attempt(Read read) -> std::optional<decltype(read())> {
  try {
    was_accepted = true;
    return read();
  } catch (const gradatim::Error&) {
    was_accepted = false;
    return std::nullopt;
  }
}

inline void require(bool condition) {
  if (!condition) std::abort();
}
