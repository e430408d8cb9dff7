#include <gradatim/gradatim.h>

#include "backends/backend.h"
#include "ir/text.h"
#include "passes/core/rewriter.h"
#include "passes/pipeline.h"
#include "passes/simplify/cse.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

struct WithBuffer : nn::Module<WithBuffer> {
  nn::Linear linear{128, 128};
  Buffer unused{zeros({64, 64})};
  void fields(auto& visit) {
    visit("linear", linear);
    visit("unused", unused);
  }
  Tensor forward(const Tensor& x) { return sin(linear(x)); }
};

// The operands' types, for each barrier.
std::vector<std::vector<std::string>> barriers(const std::string& text) {
  const ir::Graph graph = ir::parse(text);
  std::vector<std::vector<std::string>> found;
  for (const ir::Op& op : graph.ops()) {
    if (op.kind != ir::OpKind::optimization_barrier) continue;
    found.emplace_back();
    for (const ir::Value operand : op.operands)
      found.back().push_back(to_string(graph.type(operand)));
  }
  return found;
}

TEST(Checkpoint, HasOneBarrierOverInputGradientAndAllState) {
  WithBuffer module;
  for (const int way : {0, 1, 2, 3}) {
    module.mark_checkpointed(way >= 2);
    module.mark_pure(way == 3);
    auto step = compile([&](const Tensor& x) {
      const auto captures = [&] { return module(x); };
      const Tensor y = way == 0   ? checkpoint(module)(x)
                       : way == 1 ? checkpoint(captures)()
                                  : module(x);
      return grad(sum(square(y)), module);
    });
    step.prepare(ones({128, 128}));
    EXPECT_THAT(barriers(step.ir("optimized")),
                ElementsAre(UnorderedElementsAre("f32[128,128]", "f32[128,128]", "f32[128,128]",
                                                 "f32[128]", "f32[64,64]")));
    EXPECT_FALSE(step.report().recomputed.empty());
  }
}

ir::Graph without_barriers(const ir::Graph& graph) {
  passes::Rewriter out(graph);
  for (const ir::Op& op : graph.ops()) {
    if (op.kind == ir::OpKind::optimization_barrier) {
      out.bind(op, out.translate(op).operands);
    } else {
      out.keep(op);
    }
  }
  return out.finish();
}

TEST(Checkpoint, WouldBeUndoneByCseWithoutItsBarrier) {
  std::vector<WithBuffer> layers(12);
  auto step = compile([&](Tensor x) {
    const Tensor first = x;
    for (std::size_t i = 0; i < layers.size(); i += 3) {
      x = checkpoint([&] { return layers[i + 2](layers[i + 1](layers[i](x))); })();
    }
    return grad(sum(square(x)), first);
  });
  step.prepare(ones({128, 128}));
  const ir::Graph graph = ir::parse(step.ir("optimized"));
  const ir::Graph kept = passes::merge_common_ops(graph);
  const ir::Graph merged = passes::merge_common_ops(without_barriers(graph));
  EXPECT_EQ(count_of(ir::print(kept), "contract"), 3 * 12);
  EXPECT_EQ(count_of(ir::print(merged), "contract"), 2 * 12);
  const auto cpu = backends::backend_for(Device::cpu(), 1);
  const auto peak = [&](const ir::Graph& g) {
    return commands_for(*cpu, passes::form_kernels(g, cpu->spec())).list.arena_bytes;
  };
  EXPECT_GT(peak(merged), peak(kept));
}

TEST(Checkpoint, UpdatesBuffersOnce) {
  nn::BatchNorm norm(1);
  auto step = compile([&](const Tensor& x) { return grad(sum(sin(checkpoint(norm)(x))), norm); });
  step(tensor({1.0F, 3.0F}, {2, 1}));
  EXPECT_THAT(values(norm.running_mean), near({0.2}));
  EXPECT_THAT(values(norm.running_var), near({1.1}));
  EXPECT_THAT(values(norm.num_batches_tracked), ElementsAre(1));
}

TEST(Checkpoint, NeedsNoGradientForItsInput) {
  Parameter embedding(scalar(3.0));
  Parameter w(scalar(2.0));
  embedding.freeze();
  const Tensor loss = checkpoint([&](const Tensor& x) { return x * w; })(embedding.value());
  const Gradients gradients = grad(loss, {&embedding, &w});
  EXPECT_THAT(values(loss), ElementsAre(6));
  ASSERT_EQ(gradients.size(), 1);
  EXPECT_THAT(values(gradients[0].value), ElementsAre(3));
}

TEST(Checkpoint, RecomputesFromTheValueThatWasRead) {
  Buffer b(scalar(2.0));
  auto step = compile([&](const Tensor& x) {
    const Tensor y = checkpoint([&] { return x * (b + 1); })();
    b += 10;
    return stack({y, grad(y, x)}, 0);
  });
  EXPECT_THAT(values(step(scalar(1.0))), ElementsAre(3, 3));
  EXPECT_THAT(values(b), ElementsAre(12));
}

TEST(Checkpoint, LetsATensorOutButRefusesAGradientThatWouldMissIt) {
  const Tensor x = scalar(2.0);
  Tensor inner;
  const Tensor y = checkpoint([&] { return 3 * (inner = square(x)); })();
  EXPECT_THAT(values(grad(y + inner, x)), ElementsAre(16));
  EXPECT_THAT([&] { grad(y, inner); }, fails_with("made inside a checkpoint"));
  const Tensor same = checkpoint([&] { return inner = square(x); })();
  EXPECT_THAT([&] { grad(same + inner, same); }, fails_with("made inside a checkpoint"));
}

TEST(Checkpoint, GivesGradientsForAResultThatAnotherComesFrom) {
  const auto [a, b] = checkpoint([](const Tensor& x) {
    const Tensor first = square(x);
    return std::pair{first, 3 * first};
  })(scalar(2.0));
  EXPECT_THAT(values(grad(a + b, a)), ElementsAre(4));
}

TEST(Barrier, KeepsOpsApartAndPassesGradientsOn) {
  auto step = compile([](const Tensor& x, const Tensor& unused) {
    const Tensor loss = sum(exp(x) * exp(optimization_barrier({x, unused})[0]));
    return std::pair{loss, grad(loss, x)};
  });
  EXPECT_THAT(values(step(tensor({0.0}), ones({2})).second), ElementsAre(2));
  EXPECT_EQ(count_of(step.ir("optimized"), "optimization_barrier"), 1);
  EXPECT_GE(count_of(step.ir("optimized"), " exp "), 2);
}

}  // namespace
}  // namespace gradatim
