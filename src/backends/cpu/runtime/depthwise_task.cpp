// The gradient for the input is a convolution too: for each phase of the stride, one of the
// output's gradient with those taps that reach that phase, in reverse.
#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "backends/cpu/runtime/convolution_tasks.h"
#include "backends/cpu/runtime/image_pixels.h"
#include "base/half.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

constexpr std::int64_t kMostUnrolledTaps = 64;

// Along one axis, the pixels `first + i * step` and the window that slides over their source.
struct StridePhase {
  std::int64_t first, step;
  WindowAxis window;
  // For each position in that window, the one in the filter.
  std::vector<std::int64_t> taps;
};

std::vector<StridePhase> phases_of(const WindowAxis& axis, bool spreads) {
  if (!spreads) {
    std::vector<std::int64_t> taps(axis.size);
    std::iota(taps.begin(), taps.end(), 0);
    return {{0, 1, axis, std::move(taps)}};
  }
  std::vector<StridePhase> phases;
  for (std::int64_t first = 0; first < std::min(axis.stride, axis.inputs); ++first) {
    const auto distance = [&](std::int64_t tap) {
      return tap * axis.dilation - first - axis.padding;
    };
    std::vector<std::int64_t> taps;
    for (std::int64_t tap = axis.size - 1; tap >= 0; --tap) {
      if (distance(tap) % axis.stride == 0) taps.push_back(tap);
    }
    const WindowAxis window{.size = std::ssize(taps),
                            .stride = 1,
                            .padding = taps.empty() ? 0 : distance(taps.front()) / axis.stride,
                            .dilation = axis.dilation / std::gcd(axis.dilation, axis.stride),
                            .inputs = axis.outputs,
                            .outputs = ceil_div(axis.inputs - first, axis.stride)};
    phases.push_back({first, axis.stride, window, std::move(taps)});
  }
  return phases;
}

class DepthwiseTask final : public Task {
 public:
  DepthwiseTask(ConvolutionCall call, ConvolutionParts parts, const DepthwiseKernels& kernels)
      : call_(std::move(call)),
        parts_(std::move(parts)),
        down_(phases_of(call_.height, spreads())),
        across_(phases_of(call_.width, spreads())),
        lanes_(kernels.lanes) {
    for (const ConvolutionPart& part : parts_) {
      const auto channels = static_cast<std::uint64_t>(part.input_channels.size());
      lanes_ = std::min(lanes_, static_cast<std::int64_t>(std::bit_floor(channels)));
    }
    for (const StridePhase& rows : down_) {
      for (const StridePhase& columns : across_) {
        filter_starts_.push_back(packed_floats_);
        packed_floats_ += rows.window.size * columns.window.size * lanes_;
      }
    }
    for (const StridePhase& columns : across_) runs_.push_back(runs_for(columns.window, kernels));
  }

  int parts() const override { return static_cast<int>(parts_.size()); }

  std::int64_t scratch_bytes() const override {
    std::int64_t most = 0;
    for (const ConvolutionPart& part : parts_) most = std::max(most, filter_bytes(part));
    return kAlignment + most;
  }

  void run(const Frame& frame, int number) const override {
    const ConvolutionPart& part = parts_[number];
    std::memset(frame.scratch, 0, kAlignment + (is_for_weights() ? filter_bytes(part) : 0));
    if (!is_for_weights()) pack_filters(frame, part);
    const Range rows = spreads() ? call_.height.inputs_owned_by(part.rows) : part.rows;
    for (std::int64_t n = part.images.begin; n < part.images.end; ++n) {
      for (std::int64_t row = rows.begin; row < rows.end; ++row) sweep_row(frame, part, n, row);
    }
    if (!is_for_weights()) return;
    for_each_weight(frame, part, call_.weight->row(part.term),
                    [](std::byte* weight, float& sum) { std::memcpy(weight, &sum, sizeof(sum)); });
  }

 private:
  // Tiles of one width, side by side.
  struct TileRun {
    KernelId kernel;
    std::int64_t first, tiles;
  };

  bool spreads() const { return call_.result == ConvolutionCall::Result::d_input; }
  bool is_for_weights() const { return call_.result == ConvolutionCall::Result::d_weight; }
  const lowering::View& source() const { return spreads() ? call_.output : call_.input; }

  // The scratch holds a vector of zeros, and then the packed filters.
  static float* filters(const Frame& frame) {
    return reinterpret_cast<float*>(frame.scratch + kAlignment);
  }
  std::int64_t filter_bytes(const ConvolutionPart& part) const {
    return ceil_div(part.input_channels.size(), lanes_) * packed_floats_ *
           std::int64_t{sizeof(float)};
  }

  // A tile needs a register for each pixel, and at most as many for the taps that are in use.
  std::vector<TileRun> runs_for(const WindowAxis& window, const DepthwiseKernels& kernels) const {
    const std::int64_t widest = kernels.registers / 2 - 2;
    const std::int64_t width = ceil_div(window.outputs, ceil_div(window.outputs, widest));
    const auto kernel = [&](std::int64_t pixels) {
      return kernels.add({is_for_weights(), source().type.dtype, static_cast<int>(lanes_), pixels,
                          window.size, window.stride, window.dilation});
    };
    std::vector<TileRun> runs = {{kernel(width), 0, window.outputs / width}};
    if (const std::int64_t rest = window.outputs % width; rest > 0)
      runs.push_back({kernel(rest), window.outputs - rest, 1});
    return runs;
  }

  // Calls `visit` with each weight's place in `weights`, and its place among the packed filters.
  void for_each_weight(const Frame& frame, const ConvolutionPart& part,
                       const lowering::View& weights, const auto& visit) const {
    const Range channels = part.input_channels;
    const Strides& strides = weights.strides;
    float* packed = filters(frame);
    for (std::int64_t c = channels.begin; c < channels.end; c += lanes_) {
      std::byte* first =
          frame.at(weights.address) + std::min(c, channels.end - lanes_) * strides[0];
      const auto visit_phase = [&](const StridePhase& rows, const StridePhase& columns) {
        for (const std::int64_t i : rows.taps) {
          for (const std::int64_t j : columns.taps) {
            std::byte* tap = first + i * strides[2] + j * strides[3];
            for (std::int64_t lane = 0; lane < lanes_; ++lane)
              visit(tap + lane * strides[0], *packed++);
          }
        }
      };
      for (const StridePhase& rows : down_) {
        for (const StridePhase& columns : across_) visit_phase(rows, columns);
      }
    }
  }

  void pack_filters(const Frame& frame, const ConvolutionPart& part) const {
    const bool is_bf16 = call_.weight->type.dtype == DType::bf16;
    for_each_weight(frame, part, *call_.weight, [&](const std::byte* weight, float& packed) {
      packed = is_bf16 ? bf16_to_f32(*reinterpret_cast<const std::uint16_t*>(weight))
                       : *reinterpret_cast<const float*>(weight);
    });
  }

  void sweep_row(const Frame& frame, const ConvolutionPart& part, std::int64_t n,
                 std::int64_t row) const {
    const Range channels = part.input_channels;
    const ImagePixels from(frame, source(), n, channels.begin);
    const ImagePixels to(frame, spreads() ? call_.input : call_.output, n, channels.begin);
    const std::int64_t step = down_.front().step;
    const WindowAxis& down = down_[row % step].window;
    const Range taps = down.taps_within(row / step, {0, down.inputs});
    const std::int64_t top =
        taps.size() > 0 ? down.start(row / step) + taps.begin * down.dilation : 0;
    for (std::size_t phase = 0; phase < across_.size(); ++phase) {
      const StridePhase& columns = across_[phase];
      float* first_filter = filters(frame) + filter_starts_[row % step * across_.size() + phase] +
                            taps.begin * columns.window.size * lanes_;
      for (const TileRun& run : runs_[phase]) {
        frame.kernel<DepthwiseKernel>(run.kernel)(
            run.tiles, channels.size(), taps.size(), columns.window.start(run.first),
            columns.window.inputs, from.at(top, 0), down.dilation * from.row_stride,
            from.pixel_stride, frame.scratch, first_filter,
            packed_floats_ * std::int64_t{sizeof(float)},
            to.at(row, columns.first + run.first * columns.step), columns.step * to.pixel_stride);
      }
    }
  }

  ConvolutionCall call_;
  ConvolutionParts parts_;
  std::vector<StridePhase> down_, across_;
  // No more than the channels of any part.
  std::int64_t lanes_;
  // Among the packed filters of one vector of channels: where each pair of phases starts, and their
  // size.
  std::vector<std::int64_t> filter_starts_;
  std::int64_t packed_floats_ = 0;
  // For each phase across.
  std::vector<std::vector<TileRun>> runs_;
};

}  // namespace

bool is_depthwise(const Shape& weight, std::int64_t groups) {
  return groups > 1 && weight[0] == groups && weight[1] == 1 && weight[3] <= kMostUnrolledTaps;
}

std::unique_ptr<Task> make_depthwise_task(ConvolutionCall call, ConvolutionParts parts,
                                          const DepthwiseKernels& kernels) {
  return std::make_unique<DepthwiseTask>(std::move(call), std::move(parts), kernels);
}

}  // namespace gradatim::cpu
