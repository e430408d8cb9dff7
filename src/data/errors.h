// Faults in a data file are reported with its name and a line.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "base/error.h"
#include "data/data_files.h"

namespace gradatim::data {

// A record is held in memory whole, so its size is bounded.
inline constexpr std::size_t kMaxRecordBytes = 16 << 20;

// As "a.jsonl, line 3", or for a format that has no lines, "a.parquet, row 3".
inline std::string place_in(std::string_view file, std::int64_t line) {
  return fmt::format("{}, {} {}", file, is_columnar(file) ? "row" : "line", line);
}

[[noreturn]] inline void fail_at(std::string_view file, std::int64_t line, std::string_view cause) {
  fail("{}: {}", place_in(file, line), cause);
}

inline std::string too_long() {
  return fmt::format(
      "the record is longer than {} MiB; split it, or close a quote or a bracket that is left open",
      kMaxRecordBytes >> 20);
}

[[noreturn]] inline void fail_too_long(std::string_view file, std::int64_t line) {
  fail_at(file, line, too_long());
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
