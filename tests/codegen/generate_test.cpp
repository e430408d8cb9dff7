// What the plan promises beyond right values, which the op cases and the fuzzer check.
#include "backends/cpu/codegen/generate.h"
#include "backends/cpu/passes/spec.h"

#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include <random>
#include <set>

#include "ir/text.h"
#include "lowering/arena.h"
#include "lowering/view.h"
#include "passes/pipeline.h"

namespace gradatim::codegen {
namespace {

using testing::HasSubstr;
using testing::Not;

Generated generated(std::string_view text) {
  return generate(passes::form_kernels(passes::optimize(ir::parse(text), cpu::device_spec(1)),
                                       cpu::device_spec(1)),
                  2);
}

TEST(Arena, NeverOverlapsBuffersThatLiveAtOnce) {
  std::mt19937 random(0);
  std::vector<Lifetime> buffers(300);
  for (Lifetime& buffer : buffers) {
    const int first = static_cast<int>(random() % 100);
    buffer = {static_cast<std::int64_t>(random() % 5000), first,
              first + static_cast<int>(random() % 10)};
  }
  const Arena arena = plan_arena(buffers);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_EQ(arena.offsets[i] % 64, 0);
    EXPECT_LE(arena.offsets[i] + buffers[i].bytes, arena.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      const bool at_once =
          buffers[i].first <= buffers[j].last && buffers[j].first <= buffers[i].last;
      const bool overlap = arena.offsets[i] < arena.offsets[j] + buffers[j].bytes &&
                           arena.offsets[j] < arena.offsets[i] + buffers[i].bytes;
      EXPECT_FALSE(at_once && overlap) << i << " and " << j;
    }
  }
}

TEST(Arena, ReusesTheSpaceOfDeadBuffers) {
  EXPECT_EQ(plan_arena(std::vector<Lifetime>{{640, 0, 1}, {640, 1, 2}, {640, 2, 3}}).bytes, 1280);
}

TEST(View, ReshapesWithoutACopyWhereStridesAllow) {
  const View dense = View::dense({0}, {DType::f32, {2, 3, 4}});
  const auto strides = [](const std::optional<View>& view) {
    return view ? view->strides : Strides{};
  };
  EXPECT_EQ(strides(dense.sliced(2, 0, 2, 1).reshaped({6, 2})), (Strides{16, 4}));
  EXPECT_EQ(strides(dense.transposed({2, 0, 1}).reshaped({2, 2, 6})), (Strides{8, 4, 16}));
  EXPECT_FALSE(dense.transposed({2, 0, 1}).reshaped({24}));
}

TEST(Generate, UpdatesStateInPlaceWithOneKernel) {
  const Generated update = generated(R"(
    graph(%w: f32[1000], %m: f32[1000], %g: f32[1000]) {
      %n = add %m, %g; %v = sub %w, %n; store %m, %n; store %w, %v
      return })");
  EXPECT_EQ(update.calls, 1);
  EXPECT_EQ(update.program.arena_bytes(), 0);
}

TEST(Generate, ComputesThePartsOfAConcatInPlace) {
  const Generated joined = generated(R"(
    graph(%x: f32[8,4], %y: f32[8,6]) { %a = exp %x; %b = neg %y; %c = concat[axis=1] %a, %b; return %c })");
  EXPECT_THAT(joined.plan, Not(HasSubstr("copy")));
  EXPECT_EQ(joined.program.arena_bytes(), 0);
}

TEST(Generate, ReadsTransposedOperandsAsTheyLie) {
  const Generated product = generated(R"(
    graph(%x: f32[200,128], %y: f32[96,200]) {
      %a = transpose[order=[1,0]] %x; %b = transpose[order=[1,0]] %y
      %c = contract[spec="mk,kn->mn"] %a, %b
      return %c })");
  EXPECT_EQ(product.calls, 1);
  EXPECT_THAT(product.plan, HasSubstr(host_target().name == "avx2" ? "tiles" : "oneDNN"));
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
}  // namespace gradatim::codegen
