#include "backends/cpu/codegen/depthwise.h"
#include "backends/cpu/codegen/tile.h"
#include "backends/cpu/codegen/winograd.h"
#include "backends/cpu/load.h"
#include "backends/cpu/runtime/convolution_tasks.h"
#include "backends/cpu/runtime/resample_task.h"
#include "ir/images.h"

namespace gradatim::cpu {
namespace {

using lowering::Convolution;

ConvolutionCall call_of(const Convolution& c) {
  using enum Convolution::Computes;
  const View& y = c.computes == output ? c.result : *c.d_output;
  const auto axis = [&](int i) {
    return WindowAxis{
        c.window[i],        c.stride[i], c.padding[i], c.dilation[i], c.input.type.shape[2 + i],
        y.type.shape[2 + i]};
  };
  return {.result = c.computes,
          .input = c.computes == d_input ? c.result : c.input,
          .output = y,
          .weight = c.computes == d_weight ? c.result : c.weight,
          .height = axis(0),
          .width = axis(1),
          .groups = c.weight ? c.groups : y.type.shape[1]};
}

bool is_for_dnnl(const Convolution& c) {
  return c.weight && !is_depthwise(c.weight->type.shape, c.groups) && !suits_winograd(call_of(c));
}

// oneDNN reorders what it reads, but takes no element twice and no axis in reverse.
bool has_plain_strides(const View& view) {
  Loops loops = lowering::loops_over(view.type.shape, {&view, 1});
  std::erase_if(loops, [](const Loop& loop) { return loop.extent == 1; });
  std::ranges::sort(loops, {}, [](const Loop& loop) { return loop.strides[0]; });
  std::int64_t covered = view.element_bytes();
  for (const Loop& loop : loops) {
    if (loop.strides[0] < covered) return false;
    covered = loop.strides[0] * loop.extent;
  }
  return true;
}

void make_readable(CommandBuilder& out, const Convolution& c, View& image) {
  const bool has_dense_pixels =
      image.type.shape[1] == 1 || image.strides[1] == image.element_bytes();
  if (is_for_dnnl(c) ? has_plain_strides(image) : has_dense_pixels) return;
  const View copy = out.temporary(image.type, ir::channels_last());
  out.copy(image.transposed(ir::channels_last()), copy.transposed(ir::channels_last()));
  image = copy;
}

bool can_read_weight(const Convolution& c) {
  if (is_for_dnnl(c)) return has_plain_strides(*c.weight);
  return !suits_winograd(call_of(c)) || c.weight->row(0).row(0).is_dense();
}

WinogradKernels winograd_kernels(Loader& loader) {
  const auto add_transform = [&](WinogradTransform transform) {
    return loader.kernels.add(winograd_kernel_source(transform, loader.target.lanes));
  };
  const auto add_product = [&](std::int64_t columns) {
    const Tile tile = Tile::choose(DType::f32, columns, loader.target);
    return WinogradKernels::Product{loader.kernels.add(tile_kernel_source(tile, /*masked=*/false)),
                                    tile.columns()};
  };
  return {loader.target.lanes, add_transform, add_product};
}

}  // namespace

// Parts with different pixels write different terms of a weight's gradient.
void legalize_convolution(CommandBuilder& out, Command command, const Setting& setting) {
  using enum Convolution::Computes;
  auto& c = std::get<Convolution>(command.operation);
  if (c.computes != d_input || c.kind == Convolution::Kind::max_pool)
    make_readable(out, c, c.input);
  if (c.d_output) make_readable(out, c, *c.d_output);
  const View destination = c.result;
  if (c.computes != d_weight) {
    if (!can_read_weight(c)) c.weight = out.copied(*c.weight);
    if (!destination.transposed(ir::channels_last()).is_dense())
      c.result = out.temporary(destination.type, ir::channels_last());
    const View result = c.result;
    out.add(std::move(command));
    out.copy(result, destination);
    return;
  }

  const std::int64_t count = cut_convolution(call_of(c), setting.threads).back().term + 1;
  ir::Type stacked = destination.type;
  stacked.shape.insert(stacked.shape.begin(), count);
  const View terms = c.result =
      count == 1 ? *destination.reshaped(stacked.shape) : out.temporary(stacked);
  out.add(std::move(command));
  const std::int64_t weights = destination.type.numel();
  if (count > 1) out.sum(*terms.reshaped({count, weights}), 0, *destination.reshaped({1, weights}));
}

void load(Loader& loader, Command& command, const Convolution& convolution) {
  const ConvolutionCall call = call_of(convolution);
  const ConvolutionParts parts = cut_convolution(call, loader.setting.threads);
  if (convolution.kind == Convolution::Kind::max_pool) {
    loader.tasks.push_back(make_max_pool_task(call, convolution.input, parts));
  } else if (convolution.kind == Convolution::Kind::avg_pool) {
    loader.tasks.push_back(make_avg_pool_task(call, parts));
  } else if (suits_winograd(call)) {
    command.name += " (Winograd)";
    loader.tasks.push_back(make_winograd_task(call, parts, winograd_kernels(loader)));
  } else if (is_for_dnnl(convolution)) {
    command.name += " (oneDNN)";
    loader.tasks.push_back(make_convolution_task(call, parts));
  } else {
    command.name += " (depthwise)";
    const auto add = [&](const DepthwiseTile& tile) {
      return loader.kernels.add(depthwise_kernel_source(tile));
    };
    loader.tasks.push_back(
        make_depthwise_task(call, parts, {loader.target.lanes, loader.target.registers, add}));
  }
}

void load(Loader& loader, Command& /*command*/, const lowering::Resample& resample) {
  loader.tasks.push_back(make_resample_task(resample, loader.setting.threads));
}

}  // namespace gradatim::cpu
