// However many threads a step is cut for, it computes the same thing.
#include <gradatim/gradatim.h>

#include <regex>

#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

constexpr std::array kThreadCounts = {3, 16, 64};

// Of the first task in the plan that has this name.
int parts_of(const std::string& plan, const std::string& task) {
  std::smatch match;
  if (!std::regex_search(plan, match, std::regex(" " + task + " .*?(\\d+) parts"))) return 1;
  return std::stoi(match[1]);
}

TEST(Threads, ALlamaTrainsAlikeOnABatchOfOne) {
  const auto train = [](int threads) {
    manual_seed(0);
    nn::LlamaForCausalLM model({.vocab_size = 300,
                                .hidden_size = 96,
                                .intermediate_size = 200,
                                .num_hidden_layers = 1,
                                .num_attention_heads = 6,
                                .num_key_value_heads = 2,
                                .attention_dropout = 0.1});
    SGD optimizer(model, {.lr = 1});
    const Tensor ids = evaluate(randint(0, 300, {1, 250}));
    auto step = compile(
        [&] {
          const Tensor loss = model.loss(ids, ids);
          return stack({loss, optimizer.update(grad(loss, model))}, 0);
        },
        {.threads = threads});
    Values figures = values(concat({step(), step()}, 0));
    for (const Parameter* parameter : model.parameters())
      std::ranges::copy(values(*parameter), std::back_inserter(figures));
    return figures;
  };
  const Values alone = train(1);
  for (const int threads : kThreadCounts)
    EXPECT_THAT(train(threads), Pointwise(DoubleNear(5e-6), alone)) << threads << " threads";
}

TEST(Threads, ShareTheTilesOfAFewHeads) {
  const Tensor q = evaluate(randn({1, 4, 700, 5}, DType::f64));
  const Tensor k = evaluate(randn({1, 2, 730, 5}, DType::f64));
  const Tensor v = evaluate(randn({1, 2, 730, 3}, DType::f64));
  const auto gradients = [&](const auto& attend) {
    std::vector<Tensor> flat = grad(sum(square(attend())), {q, k, v});
    for (Tensor& x : flat) x = reshape(x, {-1});
    return concat(flat, 0);
  };
  const Values expected = values(gradients([&] {
    const Tensor scores = einsum("kgqd,ksd->kgqs", {reshape(q, {2, 2, 700, 5}), select(k, 0, 0)});
    const Tensor is_seen = arange(730) <= unsqueeze(arange(700), 1) + 30;
    const Tensor weights = softmax(where(is_seen, scores / std::sqrt(5), -INFINITY), -1);
    return einsum("kgqs,ksd->kgqd", {weights, select(v, 0, 0)});
  }));
  for (const int threads : kThreadCounts) {
    auto step =
        compile([&] { return gradients([&] { return attention(q, k, v, {.causal = true}); }); },
                {.threads = threads});
    EXPECT_THAT(values(step()), Pointwise(DoubleNear(1e-11), expected)) << threads << " threads";
    EXPECT_GT(parts_of(step.ir("plan"), "attention_with_statistics"), threads / 2);
    EXPECT_GT(parts_of(step.ir("plan"), "attention_grad_from_statistics"), threads / 2);
  }
}

}  // namespace
}  // namespace gradatim
