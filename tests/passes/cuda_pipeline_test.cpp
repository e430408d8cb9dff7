// All the CUDA back end's passes together, on whole steps.
#include "backends/cuda/passes/spec.h"
#include "passes/expect_rewrite.h"
#include "passes/memory/rematerialization.h"
#include "passes/pipeline.h"
#include "support/small_models.h"

namespace gradatim::passes {
namespace {

// From token ids and weights to the loss, and to the gradients as an optimizer would read them.
ir::Graph recorded_step(Family family, bool scan_layers) {
  const auto model = small_model(family, scan_layers);
  const Tensor ids = reshape(remainder(arange(16) * arange(16), 19), {2, 8});
  auto step = compile([&](const Tensor& tokens) {
    const Tensor loss = model->loss(tokens, tokens);
    std::vector<Tensor> results{loss};
    for (const Gradient& part : grad(loss, *model)) results.push_back(part.value / 8);
    return results;
  });
  step.prepare(ids);
  return ir::parse(step.ir("recorded"));
}

ir::Graph fused_for(const DeviceSpec& device, const ir::Graph& recorded, DType precision,
                    bool saves_least = false) {
  const ir::Graph optimized = optimize(recorded, device, /*check_nan=*/false, {}, {}, precision);
  const Saved saved = saves_least ? rematerialization_candidates(optimized, device).back().saved
                                  : choose_saved(optimized);
  return form_kernels(schedule(optimized, saved), device);
}

TEST(CudaPipeline, KeepsTheMeaningOfAStep) {
  for (const auto& [family, scan_layers] :
       {std::pair{Family::llama, false}, {Family::llama, true}, {Family::gpt2, false}}) {
    const ir::Graph recorded = recorded_step(family, scan_layers);
    expect_same_values(recorded, fused_for(cuda::device_spec(), recorded, DType::f32), 1e-4);
    // With the device's own rounding of attention, which is not the CPU's.
    const DeviceSpec cuda = cuda::device_spec();
    const DeviceSpec plain{.has_kernel = cuda.has_kernel,
                           .before_expansion = cuda.before_expansion};
    const ir::Graph fused = fused_for(cuda, recorded, DType::bf16);
    const ir::Graph expected = fused_for(plain, recorded, DType::bf16);
    // It also rounds logits and the gradients of activations. All else changes far less.
    DeviceSpec unrounded = cuda;
    unrounded.before_planning_in_bf16 = {};
    expect_same_values(expected, fused_for(unrounded, recorded, DType::bf16), 2e-3);
    expect_same_values(expected, fused, 1e-2);
    expect_same_values(fused, fused_for(cuda, recorded, DType::bf16, /*saves_least=*/true));
  }
}

TEST(CudaPipeline, HoistsProductsAndLookUpsOutOfARecurrence) {
  const ir::Graph recorded = ir::parse(R"(
    graph(%h: f32[2,8], %ids: i64[6,2,8], %table: f32[5,8], %w: f32[8,8], %u: f32[8,8]) {
      %r = scan[length=6] carry(%c = %h) xs(%i = %ids) consts(%t = %table, %a = %w, %b = %u) {
        %x = gather[axis=0] %t, %i
        %p = contract[spec="mk,kn->mn"] %x, %a; %q = contract[spec="mk,kn->mn"] %c, %b
        %s = add %p, %q; %n = tanh %s; yield %n }
      return %r })");
  const ir::Graph fused = fused_for(cuda::device_spec(), recorded, DType::bf16);
  const auto body_of = [](const ir::Graph& graph, ir::OpKind kind) -> const ir::Graph& {
    return std::ranges::find(graph.ops(), kind, &ir::Op::kind)->body->graph;
  };
  const ir::Graph& body = body_of(body_of(fused, ir::OpKind::parallel), ir::OpKind::scan);
  std::string kinds;
  for (const ir::Op& op : body.ops())
    kinds += std::string(info(op.kind).name) + " " + to_string(body.type(op.result())) + "; ";
  EXPECT_EQ(kinds, "fusion bf16[2,8]; contract bf16[2,8]; fusion f32[2,8]; ");
  expect_same_values(fused_for({}, recorded, DType::bf16), fused);
}

}  // namespace
}  // namespace gradatim::passes
