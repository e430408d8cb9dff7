#include "backends/cpu/runtime/resample_task.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace gradatim::cpu {
namespace {

// The taps as a sparse matrix in compressed rows, with a row for each position of the result.
struct TapMatrix {
  struct Entry {
    // Of the operand's position, in bytes.
    std::int64_t offset;
    float weight;
  };

  std::span<std::int64_t> starts;
  std::span<Entry> entries;

  std::span<const Entry> row(std::int64_t i) const {
    return entries.subspan(starts[i], starts[i + 1] - starts[i]);
  }
};

class ResampleTask final : public Task {
 public:
  ResampleTask(const lowering::Resample& resample, int threads) : call_(resample) {
    const lowering::View& result = call_.result;
    auto [rows, along] = lowering::rows_along(call_.axis, call_.operand, result);
    along_ = std::move(along);
    std::ranges::stable_sort(rows, std::greater{},
                             [](const Loop& loop) { return loop.strides[1]; });
    outer_ = coalesce(rows);
    const auto take_if = [&](bool is_wanted) {
      return is_wanted ? take_innermost(outer_, 2) : Loop::once(2);
    };
    run_ = take_if(!outer_.empty() && outer_.back().strides == Strides(2, sizeof(float))).extent;
    across_ = take_if(!outer_.empty() && outer_.back().strides[1] < along_.strides[1]);
    parts_ = count_parts(result.type.numel(), iterations(outer_) * positions(), threads);
  }

  int parts() const override { return parts_; }

  std::int64_t scratch_bytes() const override {
    return (positions() + 2) * std::int64_t{sizeof(std::int64_t)} +
           call_.weights.type.numel() * std::int64_t{sizeof(TapMatrix::Entry)};
  }

  void run(const Frame& frame, int part) const override {
    const TapMatrix matrix = compress_taps(frame);
    const Range units = share(iterations(outer_) * positions(), parts_, part);
    for (std::int64_t unit = units.begin; unit < units.end;) {
      std::array<std::intptr_t, 2> offsets{};
      advance(outer_, unit / positions(), offsets);
      const std::byte* from = frame.at(call_.operand.address) + offsets[0];
      std::byte* to = frame.at(call_.result.address) + offsets[1];
      for (std::int64_t i = unit % positions(); i < positions() && unit < units.end; ++i, ++unit) {
        for (std::int64_t k = 0; k < across_.extent; ++k) {
          combine(matrix.row(i), from + k * across_.strides[0],
                  reinterpret_cast<float*>(to + i * along_.strides[1] + k * across_.strides[1]));
        }
      }
    }
  }

 private:
  std::int64_t positions() const { return call_.result.type.shape[call_.axis]; }

  // Calls `visit` with each tap's positions in the result and in the operand, and its weight.
  void for_each_tap(const Frame& frame, const auto& visit) const {
    const std::int64_t last = (call_.is_transposed ? positions() : along_.extent) - 1;
    for (std::int64_t output = 0; output < call_.weights.type.shape[1]; ++output) {
      for (std::int64_t tap = 0; tap < call_.weights.type.shape[0]; ++tap) {
        const auto element = [&](const lowering::View& table) {
          return *reinterpret_cast<const float*>(frame.at(table.address) + tap * table.strides[0] +
                                                 output * table.strides[1]);
        };
        // NaN goes to 0, as in a conversion.
        const double position = element(call_.positions);
        const auto input = static_cast<std::int64_t>(
            position > 0 ? std::min(position, static_cast<double>(last)) : 0);
        call_.is_transposed ? visit(input, output, element(call_.weights))
                            : visit(output, input, element(call_.weights));
      }
    }
  }

  // A counting sort. Filling a row moves its start, which is held one place on, to its end.
  TapMatrix compress_taps(const Frame& frame) const {
    const std::span starts(reinterpret_cast<std::int64_t*>(frame.scratch), positions() + 2);
    const std::span entries(reinterpret_cast<TapMatrix::Entry*>(starts.data() + starts.size()),
                            call_.weights.type.numel());
    std::ranges::fill(starts, 0);
    for_each_tap(frame, [&](std::int64_t row, std::int64_t, float) { ++starts[row + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for_each_tap(frame, [&](std::int64_t row, std::int64_t source, float weight) {
      entries[starts[row + 1]++] = {source * along_.strides[0], weight};
    });
    return {starts, entries};
  }

  // Two taps at a time, which is all that linear interpolation has.
  void combine(std::span<const TapMatrix::Entry> taps, const std::byte* from, float* to) const {
    const auto source = [&](std::size_t tap) {
      return reinterpret_cast<const float*>(from + taps[tap].offset);
    };
    const std::int64_t count = run_;
    if (taps.empty()) std::fill_n(to, count, 0.0F);
    const std::size_t odd = taps.size() % 2;
    if (odd != 0) {
      const float* a = source(0);
      const float u = taps[0].weight;
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) to[i] = u * a[i];
    }
    for (std::size_t tap = odd; tap < taps.size(); tap += 2) {
      const float* a = source(tap);
      const float* b = source(tap + 1);
      const float u = taps[tap].weight;
      const float v = taps[tap + 1].weight;
      if (tap == 0) {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) to[i] = u * a[i] + v * b[i];
      } else {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) to[i] += u * a[i] + v * b[i];
      }
    }
  }

  lowering::Resample call_;
  // In the result's order: the loops around the axis, the axis, and one loop within it. Then comes
  // a run of elements that are neighbours in both tensors.
  Loops outer_;
  Loop along_, across_;
  std::int64_t run_;
  int parts_;
};

}  // namespace

std::unique_ptr<Task> make_resample_task(const lowering::Resample& resample, int threads) {
  return std::make_unique<ResampleTask>(resample, threads);
}

}  // namespace gradatim::cpu
