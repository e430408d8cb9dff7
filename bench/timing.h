#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace gradatim::bench {

// Calls `work` several times, and returns the seconds that each call took.
std::vector<double> time_calls(int count, const auto& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds;
  for (int i = 0; i < count; ++i) {
    const Clock::time_point start = Clock::now();
    work();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  return seconds;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace gradatim::bench
