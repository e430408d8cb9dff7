#include "oracle/compare.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "ir/images.h"
#include "oracle/noise.h"

namespace gradatim::oracle {
namespace {

using ir::Array;

// Large errors explain most differences at once. It takes small ones to land exactly on a tie.
constexpr std::array kNoiseInUlps = {8.0, 8.0, 1.0};
constexpr int kNoisyRuns = 48;
constexpr int kCancellingRuns = 24;
// How much further than any noisy run an element may move.
constexpr double kMargin = 4;

struct Element {
  std::size_t result;
  std::int64_t index;
};

bool is_nan(const Array& array, std::int64_t i) { return std::isnan(array.real(i)); }

// All NaNs are alike, and so are both zeros.
bool same(const Array& a, const Array& b, std::int64_t i) {
  if (!is_floating(a.type.dtype)) return a.integer(i) == b.integer(i);
  return a.real(i) == b.real(i) || (is_nan(a, i) && is_nan(b, i));
}

bool explains(const Array& noisy, const Array& expected, const Array& actual, std::int64_t i) {
  if (same(noisy, expected, i)) return false;
  // An integer that rounding can change at all lies behind a jump of unknown height.
  if (!is_floating(expected.type.dtype)) return true;
  const double moved = kMargin * std::abs(noisy.real(i) - expected.real(i));
  if (!std::isfinite(moved)) return true;
  // A number with no sure digit may as well have been a pole.
  if (!std::isfinite(actual.real(i))) return moved >= std::abs(expected.real(i));
  return moved >= std::abs(actual.real(i) - expected.real(i));
}

std::string name(const Trial& trial, std::size_t result) {
  const std::size_t outputs = trial.graph.outputs().size();
  return result < outputs ? fmt::format("output {}", result)
                          : fmt::format("input {} afterwards", result - outputs);
}

std::string spell(const Array& array, std::int64_t i) {
  return is_floating(array.type.dtype) ? fmt::format("{}", array.real(i))
                                       : fmt::format("{}", array.integer(i));
}

}  // namespace

std::optional<std::string> find_mismatch(const Trial& trial, const Results& actual) {
  const Results expected = run_interpreted(trial);
  std::vector<Element> suspects;
  for (std::size_t r = 0; r < expected.size(); ++r) {
    if (actual.at(r).type != expected[r].type) {
      return fmt::format("{} is {}, not {}", name(trial, r), to_string(actual[r].type),
                         to_string(expected[r].type));
    }
    for (std::int64_t i = 0, count = expected[r].type.numel(); i < count; ++i) {
      if (!same(expected[r], actual[r], i)) suspects.push_back({r, i});
    }
  }

  if (!suspects.empty() && test_device() != Device::cpu() && ir::has_images(trial.graph)) {
    const Results in_cudnn = run_with_cudnn_zeros(trial);
    std::erase_if(suspects, [&](const Element& e) {
      return is_nan(actual[e.result], e.index) && is_nan(in_cudnn[e.result], e.index);
    });
  }

  Dice dice(0);
  for (int run = 0; run < kNoisyRuns + kCancellingRuns && !suspects.empty(); ++run) {
    const Results noisy = (run < kNoisyRuns ? run_with_noise : run_with_cancellation)(
        trial, kNoiseInUlps[run % kNoiseInUlps.size()], dice);
    std::erase_if(suspects, [&](const Element& e) {
      return explains(noisy[e.result], expected[e.result], actual[e.result], e.index);
    });
  }
  if (suspects.empty()) return std::nullopt;

  std::string text = fmt::format("{} elements differ by more than rounding:", suspects.size());
  suspects.resize(std::min<std::size_t>(suspects.size(), 4));
  for (const auto& [r, i] : suspects) {
    text += fmt::format("\n  element {} of {}, {}, is {} and should be {}", i, name(trial, r),
                        to_string(expected[r].type), spell(actual[r], i), spell(expected[r], i));
  }
  return text;
}

}  // namespace gradatim::oracle
