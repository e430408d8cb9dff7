#include <algorithm>
#include <cmath>

#include "backends/cpu/runtime/convolution_tasks.h"

namespace gradatim::cpu {
namespace {

// Works on one output row at a time, so that the innermost loop has no branch and vectorizes.
class MaxPoolTask final : public Task {
 public:
  explicit MaxPoolTask(ConvolutionCall call)
      : call_(std::move(call)),
        height_(call_.input_shape[2]),
        width_(call_.input_shape[3]),
        rows_(call_.output_shape[2]),
        columns_(call_.output_shape[3]) {}

  int parts() const override { return call_.parts; }
  std::int64_t scratch_bytes() const override { return columns_ * 8; }

  void run(const Frame& frame, int part) const override {
    const auto floats = [&](const Address& at) { return reinterpret_cast<float*>(frame.at(at)); };
    auto* winners = reinterpret_cast<std::int32_t*>(frame.scratch);
    const bool is_forward = call_.result == ConvolutionCall::Result::output;
    const Range planes = share(call_.input_shape[0] * call_.input_shape[1], call_.parts, part);
    for (std::int64_t plane = planes.begin; plane < planes.end; ++plane) {
      const float* x = floats(call_.input) + plane * height_ * width_;
      float* d_x = is_forward ? nullptr : floats(call_.destination) + plane * height_ * width_;
      if (!is_forward) std::fill_n(d_x, height_ * width_, 0.0F);
      for (std::int64_t row = 0; row < rows_; ++row) {
        const std::int64_t first = (plane * rows_ + row) * columns_;
        if (is_forward) {
          find_largest(x, row, floats(call_.destination) + first, winners);
        } else {
          find_largest(x, row, reinterpret_cast<float*>(winners + columns_), winners);
          add_gradients(floats(call_.output) + first, row, winners, d_x);
        }
      }
    }
  }

 private:
  // A winner is a position in the window. Padding is minus infinity, so it wins only by coming
  // first.
  void find_largest(const float* x, std::int64_t row, float* largest, std::int32_t* winners) const {
    std::fill_n(largest, columns_, -HUGE_VALF);
    std::fill_n(winners, columns_, 0);
    const std::int64_t step = call_.stride[1];
    for (std::int64_t i = 0; i < call_.window[0]; ++i) {
      const std::int64_t top = row * call_.stride[0] + i - call_.padding[0];
      if (top < 0 || top >= height_) continue;
      for (std::int64_t j = 0; j < call_.window[1]; ++j) {
        const std::int64_t left = j - call_.padding[1];
        const std::int64_t begin = left < 0 ? (step - 1 - left) / step : 0;
        const std::int64_t end = std::min(columns_, (width_ - left + step - 1) / step);
        const auto position = static_cast<std::int32_t>(i * call_.window[1] + j);
#pragma omp simd
        for (std::int64_t column = begin; column < end; ++column) {
          const float value = x[top * width_ + left + column * step];
          const int wins =
              static_cast<int>(value > largest[column]) | static_cast<int>(std::isnan(value));
          largest[column] = wins != 0 ? value : largest[column];
          winners[column] = wins != 0 ? position : winners[column];
        }
      }
    }
  }

  void add_gradients(const float* d_y, std::int64_t row, const std::int32_t* winners,
                     float* d_x) const {
    const auto window_width = static_cast<std::int32_t>(call_.window[1]);
    for (std::int64_t column = 0; column < columns_; ++column) {
      const std::int32_t winner = winners[column];
      const std::int64_t top = row * call_.stride[0] + winner / window_width - call_.padding[0];
      const std::int64_t left = column * call_.stride[1] + winner % window_width - call_.padding[1];
      if (top >= 0 && left >= 0) d_x[top * width_ + left] += d_y[column];
    }
  }

  ConvolutionCall call_;
  std::int64_t height_, width_, rows_, columns_;
};

}  // namespace

std::unique_ptr<Task> make_max_pool_task(ConvolutionCall call) {
  return std::make_unique<MaxPoolTask>(std::move(call));
}

}  // namespace gradatim::cpu
