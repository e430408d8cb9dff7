#include "backends/cpu/runtime/convolution_parts.h"

#include <algorithm>

namespace gradatim::cpu {
namespace {

// One cache line of f32.
constexpr std::int64_t kChannelGrain = 16;

// What these cost for each element, in multiply-adds at the processor's peak.
constexpr double kStreamCost = 8;
constexpr double kSliceCost = 24;
constexpr double kWeightCost = 40;
constexpr double kTermCost = 30;

struct ConvolutionGrid {
  int batches = 1, bands = 1, blocks = 1;
};

class ConvolutionCutter {
 public:
  explicit ConvolutionCutter(const ConvolutionCall& call)
      : call_(call),
        inputs_(call.input.type.shape[1]),
        outputs_(call.output.type.shape[1]),
        cuts_inputs_(call.groups > 1 || call.result == ConvolutionCall::Result::d_input),
        cuts_outputs_(call.groups > 1 || !cuts_inputs_),
        pieces_(call.groups > 1 ? call.groups
                : cuts_inputs_  ? inputs_
                                : outputs_),
        grain_(call.groups > 1 ? ceil_div(kChannelGrain * call.groups, outputs_) : kChannelGrain),
        units_(std::max<std::int64_t>(pieces_ / grain_, 1)) {}

  std::vector<ConvolutionPart> cut(int threads) const {
    const ConvolutionGrid grid = choose(threads);
    std::vector<ConvolutionPart> parts;
    for (int term = 0; term < grid.batches * grid.bands; ++term) {
      for (int block = 0; block < grid.blocks; ++block) {
        parts.push_back({share(call_.batch(), grid.batches, term / grid.bands),
                         share(call_.height.outputs, grid.bands, term % grid.bands),
                         channels(inputs_, cuts_inputs_, grid.blocks, block),
                         channels(outputs_, cuts_outputs_, grid.blocks, block), term});
      }
    }
    return parts;
  }

 private:
  // The last block also takes what is less than a grain.
  Range channels(std::int64_t count, bool is_cut, int blocks, int block) const {
    if (!is_cut) return {0, count};
    const Range units = share(units_, blocks, block);
    const std::int64_t step = grain_ * (count / pieces_);
    return {units.begin * step, block + 1 == blocks ? count : units.end * step};
  }

  // Each band must read and own some of the input, and not only padding.
  std::int64_t most_bands() const {
    const WindowAxis& h = call_.height;
    if (h.padding >= h.span()) return 1;
    return std::max<std::int64_t>(h.outputs / (h.padding / h.stride + 1), 1);
  }

  // Of the slowest part.
  double cost(const ConvolutionGrid& grid) const {
    const WindowAxis& h = call_.height;
    const std::int64_t halo = grid.bands > 1 ? (h.span() - 1) / h.stride / 2 : 0;
    const double of_pixels = static_cast<double>(ceil_div(call_.batch(), grid.batches) *
                                                 (ceil_div(h.outputs, grid.bands) + halo)) /
                             static_cast<double>(call_.batch() * h.outputs);
    const double of_channels =
        static_cast<double>(channels(pieces_, true, grid.blocks, grid.blocks - 1).size()) /
        static_cast<double>(pieces_);
    const auto traffic = [&](const lowering::View& image, bool is_cut) {
      return static_cast<double>(image.type.numel()) * of_pixels *
             (is_cut && grid.blocks > 1 ? of_channels * kSliceCost : kStreamCost);
    };
    const std::int64_t in_group = inputs_ / call_.groups;
    const auto depth = static_cast<double>(in_group * h.size * call_.width.size);
    const bool has_terms =
        call_.result == ConvolutionCall::Result::d_weight && grid.batches * grid.bands > 1;
    const double weights = call_.weight ? static_cast<double>(outputs_) * depth : 0;
    return static_cast<double>(call_.output.type.numel()) * depth * of_pixels * of_channels +
           weights * of_channels * (kWeightCost + (has_terms ? kTermCost : 0)) +
           traffic(call_.input, cuts_inputs_) + traffic(call_.output, cuts_outputs_);
  }

  ConvolutionGrid choose(int threads) const {
    const int parts =
        count_parts(static_cast<std::int64_t>(cost({}) / kSliceCost), threads, threads);
    ConvolutionGrid best;
    for (int blocks = 1; blocks <= std::min<std::int64_t>(parts, units_); ++blocks) {
      const auto batches = static_cast<int>(std::min<std::int64_t>(parts / blocks, call_.batch()));
      const auto bands =
          static_cast<int>(std::min<std::int64_t>(parts / blocks / batches, most_bands()));
      const ConvolutionGrid grid{batches, bands, blocks};
      if (cost(grid) < cost(best)) best = grid;
    }
    return best;
  }

  const ConvolutionCall& call_;
  std::int64_t inputs_, outputs_;
  bool cuts_inputs_, cuts_outputs_;
  // What blocks are made of, groups or else channels, and how many of them go together.
  std::int64_t pieces_, grain_, units_;
};

}  // namespace

Range WindowAxis::taps_within(std::int64_t output, Range within) const {
  const auto taps_before = [&](std::int64_t input) {
    return std::min(ceil_div(std::max<std::int64_t>(input - start(output), 0), dilation), size);
  };
  return {taps_before(within.begin), taps_before(within.end)};
}

Range WindowAxis::inputs_read_by(Range band) const {
  return {std::max<std::int64_t>(start(band.begin), 0),
          band.end == outputs ? inputs : std::min(start(band.end - 1) + span(), inputs)};
}

Range WindowAxis::inputs_owned_by(Range band) const {
  return {std::max<std::int64_t>(start(band.begin), 0),
          band.end == outputs ? inputs : start(band.end)};
}

Range WindowAxis::outputs_reaching(Range band) const {
  return {std::max<std::int64_t>(band.begin - (span() - 1) / stride, 0), band.end};
}

std::vector<ConvolutionPart> cut_convolution(const ConvolutionCall& call, int threads) {
  return ConvolutionCutter(call).cut(threads);
}

}  // namespace gradatim::cpu
