// The gradient for the input is the convolution of the output's gradient with the filters reversed.
// That for the weights sums the products of transformed tiles, and transforms the sum back.
//
// In each case one image is transformed with all its channels, and is the left operand of the
// products. The channels of the other are their columns, which go a panel at a time.
#include "backends/cpu/runtime/winograd_task.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "backends/cpu/runtime/image_pixels.h"
#include "backends/cpu/runtime/microkernel.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

constexpr std::int64_t kPlanes = 16;
constexpr std::int64_t kFloatBytes = sizeof(float);
constexpr std::int64_t kLineChannels = 16;
constexpr std::int64_t kPanelChannels = 64;
// The planes of a block of tiles, and of the filters that meet it, should stay in the caches.
constexpr std::int64_t kTileBlockBytes = std::int64_t{384} << 10;
constexpr std::int64_t kFilterBlockBytes = std::int64_t{2} << 20;
// At least this many tiles use each filter that has come from a slower cache.
constexpr std::int64_t kLeastTiles = 48;
// A multiple of the height of every register tile.
constexpr std::int64_t kTileGrain = 24;

// Sixteen matrices in the scratch. An odd number of cache lines lies between rows and between
// planes, so that they fall in different sets of the cache.
struct WinogradPlanes {
  WinogradPlanes(std::int64_t start, std::int64_t rows, std::int64_t row_bytes)
      : offset(start), row_stride(row_bytes), plane_stride((rows * row_bytes) | kAlignment) {}

  std::int64_t end() const { return offset + kPlanes * plane_stride; }
  std::byte* at(const Frame& frame, std::int64_t plane = 0) const {
    return frame.scratch + offset + plane * plane_stride;
  }

  std::int64_t offset, row_stride, plane_stride;
};

// One part's work, and its scratch.
struct WinogradPart {
  Range images;
  // Of the image whose tiles are 2x2.
  Range rows;
  // The channels of the left operand, and those that are columns.
  Range left, columns;
  int term;
  std::int64_t tiles_down, tiles_across, block, group;
  // After a pixel of zeros and one to throw away come the addresses of the block's pixels.
  std::int64_t pixel_bytes;
  WinogradPlanes left_planes, panel_planes, filter_planes;

  std::int64_t tiles() const { return images.size() * tiles_down * tiles_across; }
  // The filters of a group's panel, by its number.
  WinogradPlanes filters(std::int64_t panel) const {
    WinogradPlanes planes = filter_planes;
    planes.offset += panel * kPlanes * planes.plane_stride;
    return planes;
  }
  std::int64_t scratch_bytes() const { return filters(ceil_div(group, kPanelChannels)).offset; }
};

class WinogradTask final : public Task {
 public:
  WinogradTask(ConvolutionCall call, const ConvolutionParts& parts, const WinogradKernels& kernels)
      : call_(std::move(call)), lanes_(kernels.lanes) {
    using enum WinogradTransform;
    to_planes_ = kernels.add_transform(input);
    small_tiles_ = kernels.add_transform(is_for_weights() ? output_gradient : output);
    filters_ = kernels.add_transform(is_for_weights() ? filter_gradient
                                     : spreads()      ? reversed_filter
                                                      : filter);
    for (const ConvolutionPart& part : parts) {
      const std::int64_t columns = parts_.emplace_back(plan(part)).columns.size();
      for (const std::int64_t width :
           {std::min(columns, kPanelChannels), columns % kPanelChannels}) {
        if (width > 0 && !products_.contains(width)) products_[width] = kernels.add_product(width);
      }
    }
  }

  int parts() const override { return static_cast<int>(parts_.size()); }

  std::int64_t scratch_bytes() const override {
    return std::ranges::max(parts_, {}, &WinogradPart::scratch_bytes).scratch_bytes();
  }

  void run(const Frame& frame, int number) const override {
    const WinogradPart& part = parts_[number];
    std::memset(frame.scratch, 0, part.pixel_bytes);
    for (std::int64_t first = part.columns.begin; first < part.columns.end; first += part.group) {
      const Range group{first, std::min(first + part.group, part.columns.end)};
      if (!is_for_weights()) transform_filters(frame, part, group);
      for (std::int64_t tile = 0; tile < part.tiles(); tile += part.block)
        run_block(frame, part, group, {tile, std::min(tile + part.block, part.tiles())});
      if (is_for_weights()) transform_filters(frame, part, group);
    }
  }

 private:
  bool spreads() const { return call_.result == ConvolutionCall::Result::d_input; }
  bool is_for_weights() const { return call_.result == ConvolutionCall::Result::d_weight; }
  // The images whose tiles are 4x4 and 2x2.
  const lowering::View& large_image() const { return spreads() ? call_.output : call_.input; }
  const lowering::View& small_image() const { return spreads() ? call_.input : call_.output; }

  WinogradPart plan(const ConvolutionPart& part) const {
    const bool is_forward = !spreads() && !is_for_weights();
    const Range rows = spreads() ? call_.height.inputs_owned_by(part.rows) : part.rows;
    const Range left = is_forward ? part.input_channels : part.output_channels;
    const Range columns = is_forward ? part.output_channels : part.input_channels;
    const std::int64_t down = ceil_div(rows.size(), 2);
    const std::int64_t across = ceil_div(small_image().type.shape[3], 2);
    const std::int64_t panel_bytes = std::min(columns.size(), kPanelChannels) * kFloatBytes;
    const std::int64_t left_bytes = (left.size() * kFloatBytes) | kAlignment;

    const std::int64_t tiles = part.images.size() * down * across;
    const std::int64_t most =
        std::max(kTileBlockBytes / (kPlanes * (left_bytes + panel_bytes)), kLeastTiles);
    const std::int64_t block = round_up(ceil_div(tiles, ceil_div(tiles, most)), kTileGrain);
    const std::int64_t panels =
        std::max<std::int64_t>(kFilterBlockBytes / (kPlanes * left.size() * panel_bytes), 1);

    const std::int64_t pixel_bytes = std::max(left.end, columns.end) * kFloatBytes;
    const std::int64_t table_bytes = block * (kPlanes + 4) * std::int64_t{sizeof(std::byte*)};
    const WinogradPlanes left_planes(round_up(2 * pixel_bytes + table_bytes, kAlignment), block,
                                     left_bytes);
    const WinogradPlanes panel_planes(left_planes.end(), block, panel_bytes);
    return {.images = part.images,
            .rows = rows,
            .left = left,
            .columns = columns,
            .term = part.term,
            .tiles_down = down,
            .tiles_across = across,
            .block = block,
            .group = std::min(panels * kPanelChannels, columns.size()),
            .pixel_bytes = pixel_bytes,
            .left_planes = left_planes,
            .panel_planes = panel_planes,
            .filter_planes = {panel_planes.end(), left.size(), panel_bytes}};
  }

  // Either way between the weights and the planes, a few rows at a time so that few pages are open.
  void transform_filters(const Frame& frame, const WinogradPart& part, Range group) const {
    constexpr std::int64_t kRows = 32;
    const lowering::View weights = is_for_weights() ? call_.weight->row(part.term) : *call_.weight;
    const bool is_forward = !spreads() && !is_for_weights();
    const std::int64_t row_stride = weights.strides[is_forward ? 1 : 0];
    const std::int64_t lane_stride = weights.strides[is_forward ? 0 : 1];
    for (std::int64_t row = 0; row < part.left.size(); row += kRows) {
      for (std::int64_t column = 0; column < group.size(); column += lanes_) {
        const WinogradPlanes planes = part.filters(column / kPanelChannels);
        frame.kernel<WinogradFilterKernel>(filters_)(
            std::min(kRows, part.left.size() - row),
            frame.at(weights.address) + (part.left.begin + row) * row_stride +
                (group.begin + column) * lane_stride,
            row_stride, lane_stride,
            planes.at(frame) + row * planes.row_stride + column % kPanelChannels * kFloatBytes,
            planes.plane_stride, planes.row_stride);
      }
    }
  }

  // Lists the pixels of each tile of kSize x kSize, which starts so far before that of the outputs.
  // `outside` stands for any that is not within these rows of the image.
  template <int kSize>
  static void find_pixels(const Frame& frame, const WinogradPart& part, Range tiles,
                          const lowering::View& view, Range rows, std::array<std::int64_t, 2> lead,
                          std::byte* outside, std::byte** table) {
    const std::int64_t width = view.type.shape[3];
    for (std::int64_t tile = tiles.begin; tile < tiles.end;) {
      const std::int64_t line = tile / part.tiles_across;
      const ImagePixels image(frame, view, part.images.begin + line / part.tiles_down, 0);
      const std::int64_t top = part.rows.begin + line % part.tiles_down * 2 - lead[0];
      for (; tile < std::min(tiles.end, (line + 1) * part.tiles_across); ++tile) {
        const std::int64_t left = (tile - line * part.tiles_across) * 2 - lead[1];
        for (std::int64_t row = top; row < top + kSize; ++row) {
          const bool has_row = rows.begin <= row && row < rows.end;
          for (std::int64_t column = left; column < left + kSize; ++column)
            *table++ = has_row && 0 <= column && column < width ? image.at(row, column) : outside;
        }
      }
    }
  }

  void run_block(const Frame& frame, const WinogradPart& part, Range group, Range tiles) const {
    std::byte* zeros = frame.scratch;
    auto* large = reinterpret_cast<std::byte**>(frame.scratch + 2 * part.pixel_bytes);
    std::byte** small = large + part.block * kPlanes;
    const auto lead = [&](const WindowAxis& axis) {
      return spreads() ? 2 - axis.padding : axis.padding;
    };
    find_pixels<4>(frame, part, tiles, large_image(), {0, large_image().type.shape[2]},
                   {lead(call_.height), lead(call_.width)}, zeros, large);
    find_pixels<2>(frame, part, tiles, small_image(), part.rows, {0, 0},
                   is_for_weights() ? zeros : zeros + part.pixel_bytes, small);

    const auto transform = [&](bool is_large, Range channels, const WinogradPlanes& planes) {
      frame.kernel<WinogradImageKernel>(is_large ? to_planes_ : small_tiles_)(
          tiles.size(), channels.size(), is_large ? large : small, channels.begin * kFloatBytes,
          planes.at(frame), planes.plane_stride, planes.row_stride);
    };
    transform(/*is_large=*/!is_for_weights(), part.left, part.left_planes);
    for (std::int64_t first = group.begin; first < group.end; first += kPanelChannels) {
      const Range panel{first, std::min(first + kPanelChannels, group.end)};
      if (is_for_weights()) transform(/*is_large=*/true, panel, part.panel_planes);
      multiply(frame, part, tiles, panel.size(),
               part.filters((first - group.begin) / kPanelChannels));
      if (!is_for_weights()) transform(/*is_large=*/false, panel, part.panel_planes);
    }
  }

  void multiply(const Frame& frame, const WinogradPart& part, Range tiles, std::int64_t width,
                const WinogradPlanes& filters) const {
    const auto [id, columns] = products_.at(width);
    TileKernel* kernel = frame.kernel<TileKernel>(id);
    const WinogradPlanes& left = part.left_planes;
    const WinogradPlanes& panel = part.panel_planes;
    for (std::int64_t plane = 0; plane < kPlanes; ++plane) {
      for (std::int64_t at = 0; at < width * kFloatBytes; at += columns * kFloatBytes) {
        if (is_for_weights()) {
          kernel(part.left.size(), columns, tiles.size(), left.at(frame, plane), kFloatBytes,
                 left.row_stride, panel.at(frame, plane) + at, panel.row_stride,
                 filters.at(frame, plane) + at, filters.row_stride, tiles.begin > 0 ? 1 : 0);
        } else {
          kernel(tiles.size(), columns, part.left.size(), left.at(frame, plane), left.row_stride,
                 kFloatBytes, filters.at(frame, plane) + at, filters.row_stride,
                 panel.at(frame, plane) + at, panel.row_stride, 0);
        }
      }
    }
  }

  ConvolutionCall call_;
  std::int64_t lanes_;
  KernelId to_planes_, small_tiles_, filters_;
  // By the width of a panel.
  std::map<std::int64_t, WinogradKernels::Product> products_;
  std::vector<WinogradPart> parts_;
};

}  // namespace

bool suits_winograd(const ConvolutionCall& call) {
  // With fewer, transforming the filters or the tiles costs what the products save.
  constexpr std::int64_t kFewestTiles = 32;
  constexpr std::int64_t kFewestChannels = 32;
  const auto fits = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2 &&
           axis.outputs > 3;
  };
  const auto is_wide = [](const lowering::View& image) {
    const std::int64_t channels = image.type.shape[1];
    return image.type.dtype == DType::f32 && channels >= kFewestChannels &&
           channels % kLineChannels == 0;
  };
  return call.weight && call.groups == 1 && fits(call.height) && fits(call.width) &&
         is_wide(call.input) && is_wide(call.output) &&
         call.batch() * call.height.outputs * call.width.outputs >= 4 * kFewestTiles;
}

std::unique_ptr<Task> make_winograd_task(ConvolutionCall call, const ConvolutionParts& parts,
                                         const WinogradKernels& kernels) {
  return std::make_unique<WinogradTask>(std::move(call), parts, kernels);
}

}  // namespace gradatim::cpu
