#include "backends/cpu/codegen/lower_convolution.h"

#include "backends/cpu/runtime/convolution_tasks.h"
#include "lowering/lower_loops.h"

namespace gradatim::codegen {

void lower_window(ProgramBuilder& program, const ir::Attributes& attributes,
                  std::span<const View> operands, std::span<const View> results) {
  using Result = runtime::WindowCall::Result;
  const std::string& name = attributes.text("name");
  const bool convolves = name.starts_with("convolution");
  const bool is_gradient = name.ends_with("_grad");
  const View& output = is_gradient ? operands.back() : results[0];
  runtime::WindowCall call{.input = operands[0].address,
                           .weight = convolves ? operands[1].address : runtime::Address(),
                           .output = output.address,
                           .input_shape = operands[0].type.shape,
                           .output_shape = output.type.shape,
                           .window = attributes.integers("window"),
                           .stride = attributes.integers("stride"),
                           .padding = attributes.integers("padding"),
                           .dilation = attributes.integers("dilation"),
                           .groups = attributes.integer("groups")};
  const std::int64_t taps = output.type.numel() * numel(call.window);
  const std::int64_t flops = convolves ? 2 * taps * operands[1].type.shape[1] : taps;
  call.parts = runtime::count_parts(taps, call.input_shape[0], program.threads());

  const auto add_task = [&](Result result, const View& destination) {
    call.result = result;
    call.destination = destination.address;
    std::vector<View> touched(operands.begin(), operands.end());
    touched.push_back(destination);
    program.add_task(convolves                  ? runtime::make_convolution_task(call)
                     : name.starts_with("avg_") ? runtime::make_avg_pool_task(call)
                                                : runtime::make_max_pool_task(call),
                     ProgramBuilder::Work::other, name, touched, flops);
  };
  if (!is_gradient) return add_task(Result::output, results[0]);

  const ir::Integers& wanted = attributes.integers("wanted");
  if (wanted[0] != 0) add_task(Result::d_input, results[0]);
  if (!convolves || wanted[1] == 0) return;
  const View& d_weight = results.back();
  if (call.parts == 1) return add_task(Result::d_weight, d_weight);
  const View terms = program.temporary({DType::f32, {call.parts, d_weight.type.numel()}});
  add_task(Result::d_weight, terms);
  lower_sum(program, terms, 0, *d_weight.reshaped({1, d_weight.type.numel()}));
}

}  // namespace gradatim::codegen
