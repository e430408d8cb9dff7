// The innermost loops run along the channels of a pixel, have no branch, and vectorize.
#include <algorithm>
#include <cmath>

#include "backends/cpu/runtime/convolution_tasks.h"
#include "backends/cpu/runtime/image_pixels.h"

namespace gradatim::cpu {
namespace {

// The window of one output pixel.
struct PoolWindow {
  const ConvolutionCall& call;
  std::int64_t row, column;
  // Its positions that lie inside the image.
  Range down, across;

  // Calls `visit` with a tap's row and column in the image, and its number in the window.
  void for_each_tap(const auto& visit) const {
    for (std::int64_t i = down.begin; i < down.end; ++i) {
      for (std::int64_t j = across.begin; j < across.end; ++j) {
        visit(call.height.start(row) + i, call.width.start(column) + j,
              static_cast<std::int32_t>(i * call.width.size + j));
      }
    }
  }
};

// The share of one image that a part has.
struct PoolImage {
  ImagePixels x, y;
  std::int64_t channels;
  // The rows of the input whose gradients it writes.
  Range owned;

  bool owns(std::int64_t row) const { return owned.begin <= row && row < owned.end; }
};

class PoolTask : public Task {
 public:
  PoolTask(ConvolutionCall call, ConvolutionParts parts)
      : call_(std::move(call)), parts_(std::move(parts)) {
    for (std::int64_t column = 0; column < call_.width.outputs; ++column)
      across_.push_back(call_.width.taps_within(column, {0, call_.width.inputs}));
  }

  int parts() const final { return static_cast<int>(parts_.size()); }

 protected:
  const ConvolutionCall& call() const { return call_; }
  const ConvolutionPart& part(int number) const { return parts_[number]; }
  bool is_forward() const { return call_.result == ConvolutionCall::Result::output; }

  // Calls `visit` with each window that the part needs of one image. For a gradient, each row is
  // set to zero just before the first window that adds to it.
  void for_each_window(const Frame& frame, const ConvolutionPart& part, std::int64_t n,
                       const auto& visit) const {
    const WindowAxis& h = call_.height;
    const Range channels = part.input_channels;
    const PoolImage image{{frame, call_.input, n, channels.begin},
                          {frame, call_.output, n, channels.begin},
                          channels.size(),
                          h.inputs_owned_by(part.rows)};
    const Range rows = is_forward() ? part.rows : h.outputs_reaching(part.rows);
    std::int64_t cleared = is_forward() ? image.owned.end : image.owned.begin;
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      const std::int64_t reach = row + 1 == rows.end ? h.inputs : h.start(row) + h.size;
      for (; cleared < std::min(reach, image.owned.end); ++cleared) clear(image, cleared);
      const Range down = h.taps_within(row, {0, h.inputs});
      for (std::int64_t column = 0; column < call_.width.outputs; ++column)
        visit(image, PoolWindow{call_, row, column, down, across_[column]});
    }
  }

 private:
  void clear(const PoolImage& image, std::int64_t row) const {
    if (image.channels == call_.input.type.shape[1]) {
      std::fill_n(image.x.floats(row, 0), call_.width.inputs * image.channels, 0.0F);
      return;
    }
    for (std::int64_t column = 0; column < call_.width.inputs; ++column)
      std::fill_n(image.x.floats(row, column), image.channels, 0.0F);
  }

  ConvolutionCall call_;
  ConvolutionParts parts_;
  // For each column of the output.
  std::vector<Range> across_;
};

class MaxPoolTask final : public PoolTask {
 public:
  MaxPoolTask(ConvolutionCall call, lowering::View values, ConvolutionParts parts)
      : PoolTask(std::move(call), std::move(parts)), values_(std::move(values)) {}

  std::int64_t scratch_bytes() const override {
    if (is_forward()) return 0;
    return taps() * std::int64_t{sizeof(float*)} + 2 * channels() * std::int64_t{sizeof(float)};
  }

  void run(const Frame& frame, int number) const override {
    const ConvolutionPart& own = part(number);
    for (std::int64_t n = own.images.begin; n < own.images.end; ++n) {
      const ImagePixels values(frame, values_, n, own.input_channels.begin);
      for_each_window(frame, own, n, [&](const PoolImage& image, const PoolWindow& window) {
        is_forward() ? find_largest(image, window) : add_gradient(frame, values, image, window);
      });
    }
  }

 private:
  std::int64_t taps() const { return call().height.size * call().width.size; }
  std::int64_t channels() const { return call().input.type.shape[1]; }

  static int wins(float value, float largest) {
    return static_cast<int>(value > largest) | static_cast<int>(std::isnan(value));
  }

  // In vectors: a vector that loads what scalars have just stored must wait for them to reach the
  // cache.
  static void start_lowest(float* largest, std::int64_t count) {
#pragma omp simd
    for (std::int64_t c = 0; c < count; ++c) largest[c] = -HUGE_VALF;
  }

  static void find_largest(const PoolImage& image, const PoolWindow& window) {
    const std::int64_t count = image.channels;
    float* largest = image.y.floats(window.row, window.column);
    start_lowest(largest, count);
    window.for_each_tap([&](std::int64_t row, std::int64_t column, std::int32_t /*tap*/) {
      const float* x = image.x.floats(row, column);
#pragma omp simd
      for (std::int64_t c = 0; c < count; ++c)
        largest[c] = wins(x[c], largest[c]) != 0 ? x[c] : largest[c];
    });
  }

  // Padding is minus infinity, so it wins only by coming first.
  void add_gradient(const Frame& frame, const ImagePixels& values, const PoolImage& image,
                    const PoolWindow& window) const {
    const std::int64_t count = image.channels;
    auto* d_x = reinterpret_cast<float**>(frame.scratch);
    auto* largest = reinterpret_cast<float*>(d_x + taps());
    auto* winners = reinterpret_cast<std::int32_t*>(largest + count);
    start_lowest(largest, count);
    std::fill_n(winners, count, 0);
    d_x[0] = nullptr;
    window.for_each_tap([&](std::int64_t row, std::int64_t column, std::int32_t tap) {
      d_x[tap] = image.owns(row) ? image.x.floats(row, column) : nullptr;
      const float* x = values.floats(row, column);
#pragma omp simd
      for (std::int64_t c = 0; c < count; ++c) {
        const int won = wins(x[c], largest[c]);
        largest[c] = won != 0 ? x[c] : largest[c];
        winners[c] = won != 0 ? tap : winners[c];
      }
    });
    const float* d_y = image.y.floats(window.row, window.column);
    for (std::int64_t c = 0; c < count; ++c) {
      if (float* pixel = d_x[winners[c]]) pixel[c] += d_y[c];
    }
  }

  lowering::View values_;
};

class AvgPoolTask final : public PoolTask {
 public:
  using PoolTask::PoolTask;

  void run(const Frame& frame, int number) const override {
    const ConvolutionPart& own = part(number);
    const auto taps = static_cast<float>(call().height.size * call().width.size);
    for (std::int64_t n = own.images.begin; n < own.images.end; ++n) {
      for_each_window(frame, own, n, [&](const PoolImage& image, const PoolWindow& window) {
        is_forward() ? average(image, window, taps) : add_gradient(image, window, 1 / taps);
      });
    }
  }

 private:
  static void average(const PoolImage& image, const PoolWindow& window, float taps) {
    const std::int64_t count = image.channels;
    float* y = image.y.floats(window.row, window.column);
    std::fill_n(y, count, 0.0F);
    window.for_each_tap([&](std::int64_t row, std::int64_t column, std::int32_t /*tap*/) {
      const float* x = image.x.floats(row, column);
#pragma omp simd
      for (std::int64_t c = 0; c < count; ++c) y[c] += x[c];
    });
#pragma omp simd
    for (std::int64_t c = 0; c < count; ++c) y[c] /= taps;
  }

  static void add_gradient(const PoolImage& image, const PoolWindow& window, float weight) {
    const std::int64_t count = image.channels;
    const float* d_y = image.y.floats(window.row, window.column);
    window.for_each_tap([&](std::int64_t row, std::int64_t column, std::int32_t /*tap*/) {
      if (!image.owns(row)) return;
      float* d_x = image.x.floats(row, column);
#pragma omp simd
      for (std::int64_t c = 0; c < count; ++c) d_x[c] += d_y[c] * weight;
    });
  }
};

}  // namespace

std::unique_ptr<Task> make_max_pool_task(ConvolutionCall call, lowering::View values,
                                         ConvolutionParts parts) {
  return std::make_unique<MaxPoolTask>(std::move(call), std::move(values), std::move(parts));
}

std::unique_ptr<Task> make_avg_pool_task(ConvolutionCall call, ConvolutionParts parts) {
  return std::make_unique<AvgPoolTask>(std::move(call), std::move(parts));
}

}  // namespace gradatim::cpu
