#include "backends/cpu/load.h"
#include "backends/cpu/runtime/convolution_tasks.h"

namespace gradatim::cpu {
namespace {

using lowering::Convolution;

const View& output_of(const Convolution& convolution) {
  return convolution.d_output ? *convolution.d_output : convolution.result;
}

int parts_of(const Convolution& convolution, int threads) {
  const std::int64_t taps = output_of(convolution).type.numel() * numel(convolution.window);
  return count_parts(taps, convolution.input.type.shape[0], threads);
}

}  // namespace

// Each part writes its own term of a weight's gradient.
void legalize_convolution(CommandBuilder& out, Command command, const Setting& setting) {
  auto& convolution = std::get<Convolution>(command.operation);
  const int parts = parts_of(convolution, setting.threads);
  if (convolution.computes != Convolution::Computes::d_weight || parts == 1) {
    out.add(std::move(command));
    return;
  }
  const View total = *convolution.result.reshaped({1, convolution.result.type.numel()});
  const View terms = convolution.result = out.temporary({DType::f32, {parts, total.type.numel()}});
  out.add(std::move(command));
  out.sum(terms, 0, total);
}

void load(Loader& loader, Command& /*command*/, const Convolution& convolution) {
  const ConvolutionCall call{.result = convolution.computes,
                             .input = convolution.input.address,
                             .weight = convolution.weight ? convolution.weight->address : Address(),
                             .output = output_of(convolution).address,
                             .destination = convolution.result.address,
                             .input_shape = convolution.input.type.shape,
                             .output_shape = output_of(convolution).type.shape,
                             .window = convolution.window,
                             .stride = convolution.stride,
                             .padding = convolution.padding,
                             .dilation = convolution.dilation,
                             .groups = convolution.groups,
                             .parts = parts_of(convolution, loader.setting.threads)};
  switch (convolution.kind) {
    case Convolution::Kind::convolution: loader.tasks.push_back(make_convolution_task(call)); break;
    case Convolution::Kind::max_pool: loader.tasks.push_back(make_max_pool_task(call)); break;
    case Convolution::Kind::avg_pool: loader.tasks.push_back(make_avg_pool_task(call)); break;
  }
}

}  // namespace gradatim::cpu
