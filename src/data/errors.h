// Faults in a data file are reported with its name and a line.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "base/error.h"

namespace gradatim::data {

// A record is held in memory whole, so its size is bounded.
inline constexpr std::size_t kMaxRecordBytes = 16 << 20;

[[noreturn]] inline void fail_at(std::string_view file, std::int64_t line, std::string_view cause) {
  fail("{}, line {}: {}", file, line, cause);
}

[[noreturn]] inline void fail_too_long(std::string_view file, std::int64_t line) {
  fail_at(file, line,
          fmt::format("the record is longer than {} MiB; split it, or close a quote or a bracket "
                      "that is left open",
                      kMaxRecordBytes >> 20));
}

// Calls `action`, and adds the place to its Error.
auto at_place(std::string_view file, std::int64_t line, const auto& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail_at(file, line, error.what());
  }
}

}  // namespace gradatim::data
