// What the plan promises beyond right values, which the op cases and the fuzzer check.

#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include <set>

#include "backends/cpu/load.h"
#include "ir/text.h"
#include "lowering/describe.h"
#include "passes/pipeline.h"

namespace gradatim::cpu {
namespace {

using testing::HasSubstr;
using testing::Not;

lowering::CommandList loaded(std::string_view text) {
  const auto cpu = backends::backend_for(Device::cpu(), 2);
  const ir::Graph fused =
      passes::form_kernels(passes::optimize(ir::parse(text), cpu->spec()), cpu->spec());
  lowering::CommandList list = commands_for(*cpu, fused).list;
  cpu->load(list);
  return list;
}

std::vector<KernelSource> kernel_sources(const ir::Graph& fused, const Target& target) {
  lowering::CommandList list = commands_for(*backends::backend_for(Device::cpu(), 1), fused).list;
  KernelTable kernels;
  make_plan(list, target, 1, kernels);
  return kernels.sources();
}

TEST(Generate, UpdatesStateInPlaceWithOneKernel) {
  const lowering::CommandList update = loaded(R"(
    graph(%w: f32[1000], %m: f32[1000], %g: f32[1000]) {
      %n = add %m, %g; %v = sub %w, %n; store %m, %n; store %w, %v
      return })");
  EXPECT_EQ(update.commands.size(), 1);
  EXPECT_EQ(update.arena_bytes, 0);
}

TEST(Generate, ComputesThePartsOfAConcatInPlace) {
  const lowering::CommandList joined = loaded(R"(
    graph(%x: f32[8,4], %y: f32[8,6]) { %a = exp %x; %b = neg %y; %c = concat[axis=1] %a, %b; return %c })");
  EXPECT_THAT(describe(joined), Not(HasSubstr("copy")));
  EXPECT_EQ(joined.arena_bytes, 0);
}

TEST(Generate, TransposesOperandsOnlyInPacking) {
  const lowering::CommandList product = loaded(R"(
    graph(%x: f32[200,128], %y: f32[96,200]) {
      %a = transpose[order=[1,0]] %x; %b = transpose[order=[1,0]] %y
      %c = contract[spec="mk,kn->mn"] %a, %b
      return %c })");
  // The two threads share one copy of the second operand.
  ASSERT_EQ(product.commands.size(), 2);
  EXPECT_TRUE(std::holds_alternative<lowering::Pack>(product.commands[0].operation));
  EXPECT_THAT(product.commands[1].name, HasSubstr("tiles"));
}

// A training step of a model with attention, norms and a chunked loss.
auto llama_step(nn::LlamaForCausalLM& model, AdamW& optimizer) {
  return compile([&](const Tensor& ids) {
    Tensor loss = model.loss(ids, ids);
    optimizer.update(grad(loss, model));
    return loss;
  });
}

nn::LlamaConfig llama(std::int64_t layers) {
  return {.vocab_size = 100,
          .hidden_size = 64,
          .intermediate_size = 96,
          .num_hidden_layers = layers,
          .num_attention_heads = 4,
          .num_key_value_heads = 2,
          .attention_dropout = 0.1};
}

std::string fused_llama(std::int64_t layers, std::int64_t length) {
  nn::LlamaForCausalLM model(llama(layers));
  AdamW optimizer(model, {});
  auto step = llama_step(model, optimizer);
  step.prepare(zeros({2, length}, DType::i64));
  return step.ir("fused");
}

std::set<Hash> kernel_keys(std::int64_t layers, std::int64_t length) {
  std::set<Hash> keys;
  for (const KernelSource& source :
       kernel_sources(ir::parse(fused_llama(layers, length)), host_target())) {
    keys.insert(source.key);
  }
  return keys;
}

TEST(Generate, NeedsNoNewKernelForMoreLayersOrALongerSequence) {
  const std::set<Hash> keys = kernel_keys(3, 200);
  EXPECT_EQ(kernel_keys(6, 200), keys);
  EXPECT_EQ(kernel_keys(3, 333), keys);
}

TEST(Generate, CompilesEveryKernelOfATrainingStepForAArch64) {
  constexpr std::size_t kElfMachineOffset = 18;
  constexpr std::uint8_t kElfAArch64 = 183;
  const Target target = aarch64_target();
  const std::vector<KernelSource> sources = kernel_sources(ir::parse(fused_llama(1, 20)), target);
  ASSERT_GT(sources.size(), 10);
  for (const KernelSource& source : sources) {
    const std::string object = compile_object(source, target);
    EXPECT_EQ(static_cast<std::uint8_t>(object.at(kElfMachineOffset)), kElfAArch64);
  }
}

TEST(Generate, NeverHoldsAllTheScoresOfAttention) {
  constexpr std::int64_t kLength = 4096;
  auto step = compile(
      [](const Tensor& q) { return grad(sum(square(attention(q, q, q, {.causal = true}))), q); },
      {.threads = 2});
  step.prepare(zeros({1, 2, kLength, 32}));
  EXPECT_LT(step.report().peak_bytes(), kLength * kLength * 4 / 4);
}

}  // namespace
}  // namespace gradatim::cpu
