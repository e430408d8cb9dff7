#pragma once

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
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

// For each line of standard input, calls `work` so many times and prints the mean. Programs that
// take such turns meet the same drift in the host's speed.
std::vector<double> time_turns(int count, const auto& work) {
  std::vector<double> means;
  std::cout << "ready\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    const auto turn = [&] {
      for (int i = 0; i < count; ++i) work();
    };
    std::cout << means.emplace_back(time_calls(1, turn).front() / count) << '\n' << std::flush;
  }
  return means;
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace gradatim::bench
