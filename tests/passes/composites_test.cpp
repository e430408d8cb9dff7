#include "passes/composites/composites.h"

#include <gradatim/accuracy.h>

#include "backends/cpu/passes/spec.h"
#include "ir/text.h"
#include "passes/composites/cross_entropy.h"
#include "support/tensors.h"
#include "tensor/capture.h"

namespace gradatim::passes {
namespace {

ir::Graph expand_for_cpu(const ir::Graph& graph) {
  const DeviceSpec cpu = cpu::device_spec(1);
  return expand_composites(graph, cpu, cpu.max_logits);
}

std::string expanded_text(const std::vector<Tensor>& outputs) {
  std::vector<Tensor> inputs;
  return ir::print(expand_for_cpu(capture(inputs, outputs)));
}

TEST(ExpandComposites, InlinesNestedBodiesAndHandsOnTheOrigin) {
  const ir::Graph graph = ir::parse(R"(
    graph(%unused: f32[1], %x: f32[2]) {
      %y = composite[name="outer"](%a = %x) {
        %b = composite[name="inner"](%c = %a) { %d = exp %c; yield %d }
        %e = add %a, %b
        yield %e
      } @("norm", backward, "main.cpp", 7)
      store %x, %y @("sgd", update, "main.cpp", 9)
      return %y })");
  const ir::Graph expected = ir::parse(R"(
    graph(%unused: f32[1], %x: f32[2]) {
      %d = exp %x @("norm", backward, "main.cpp", 7)
      %y = add %x, %d @("norm", backward, "main.cpp", 7)
      store %x, %y @("sgd", update, "main.cpp", 9)
      return %y })");
  EXPECT_EQ(ir::print(expand_for_cpu(graph)), ir::print(expected));
  EXPECT_EQ(ir::print(expand_for_cpu(expected)), ir::print(expected));
}

TEST(ExpandComposites, KeepsAttentionOnlyWhereItsKernelApplies) {
  const Tensor x = wavy({1, 3, 4});
  const Tensor mask = wavy({3, 3});
  const Tensor loss = sum(attention(x, x, x, {.mask = mask}));
  const std::string plain = expanded_text({loss, grad(loss, x)});
  EXPECT_EQ(count_of(plain, R"("attention")"), 1);
  EXPECT_EQ(count_of(plain, R"("attention_grad")"), 1);
  EXPECT_EQ(count_of(expanded_text({grad(loss, mask)}), "composite["), 0);
  EXPECT_EQ(count_of(expanded_text({attention(wavy({1, 0, 4}), x, x)}), "composite["), 0);
}

TEST(ExpandComposites, GetsALossAndItsGradientsFromOneSetOfLogits) {
  const Tensor x = wavy({5, 3});
  const Tensor weight = wavy({7, 3});
  const Tensor loss = linear_cross_entropy(x, weight, tensor({0, 1, 2, 3, 4}));
  EXPECT_EQ(count_of(expanded_text({loss}), "contract["), 1);
  EXPECT_EQ(count_of(expanded_text({grad(loss, x)}), "contract["), 2);
  EXPECT_EQ(count_of(expanded_text({loss, grad(loss, x), grad(2 * loss, weight)}), "contract["), 3);
}

TEST(CrossEntropySweep, MatchesThePlainLossForAnyChunkSize) {
  const Tensor x = wavy({5, 3});
  const Tensor weight = wavy({7, 3}, 1);
  const Tensor labels = tensor<std::int64_t>({6, -1, 0, 3, 3});
  for (const auto& [reduction, max_logits, chunks] :
       {std::tuple{Reduction::mean, 35, 1}, {Reduction::mean, 14, 3}, {Reduction::sum, 1, 5}}) {
    const CrossEntropyOptions options = {.reduction = reduction, .ignore_index = -1};
    const Tensor loss = cross_entropy(linear(x, weight), labels, options);
    const Sweep sweep = sweep_cross_entropy(
        x, weight, labels,
        {.loss = options, .x_gradient = true, .weight_gradient = true, .max_logits = max_logits});
    EXPECT_EQ(count_of(expanded_text({sweep.loss}), "contract["), chunks);
    EXPECT_THAT(values(sweep.loss), near(values(loss), 1e-12));
    EXPECT_THAT(values(sweep.x_gradient), near(values(grad(loss, x)), 1e-12));
    EXPECT_THAT(values(sweep.weight_gradient), near(values(grad(loss, weight)), 1e-12));
  }
}

TEST(CrossEntropySweep, CountsTheLabelsThatAreTheFirstArgmax) {
  const Tensor x = tensor({1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.0}, {6, 2});
  const Tensor weight = tensor({1.0, 0.0, 0.0, 1.0, -1.0, -1.0}, {3, 2});
  const Tensor labels = tensor<std::int64_t>({0, 1, 2, 0, 1, -100});
  const Score score = linear_score(x, weight, labels);
  EXPECT_EQ(count_of(expanded_text({score.loss, score.hits}), "contract["), 1);
  EXPECT_EQ(score.hits.item<double>(), 3);
  const Tensor loss = cross_entropy(linear(x, weight), labels, {.reduction = Reduction::sum});
  EXPECT_THAT(values(score.loss), near(values(loss), 1e-12));
  const Sweep in_chunks = sweep_cross_entropy(x, weight, labels, {.hits = true, .max_logits = 6});
  EXPECT_EQ(in_chunks.hits.item<double>(), 3);
}

TEST(CrossEntropySweep, RaisesTheErrorForALabelOutOfRange) {
  const Tensor x = wavy({1, 3});
  for (const int label : {7, -1}) {
    const Tensor loss = linear_cross_entropy(x, wavy({7, 3}), tensor({label}));
    EXPECT_THAT([&] { evaluate(loss); }, fails_with(line_here(-1)));
    EXPECT_THAT([&] { evaluate(grad(loss, x)); }, fails_with(line_here(-2)));
  }
}

}  // namespace
}  // namespace gradatim::passes
