// Whole steps whose calls overlap.
#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include <deque>

#include "cpu/llama.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

// Within a region of the host's, OpenMP grants one thread.
void on_one_granted_thread(const std::function<void()>& work) {
#pragma omp parallel num_threads(2)
#pragma omp master
  work();
}

TEST(Overlap, LeavesTheBitsOfOneGrantedThread) {
  const auto train = [] {
    manual_seed(0);
    nn::LlamaForCausalLM model(llama_for_threads());
    AdamW optimizer(model, {.lr = 1e-2, .clip = 1});
    const Tensor ids = evaluate(randint(0, 100, {4, 96}));
    auto step = compile([&] { return optimizer.update(grad(model.loss(ids, ids), model)); },
                        {.threads = 8});
    Values norms;
    for (int i = 0; i < 4; ++i) norms.push_back(step().item<double>());
    std::ranges::copy(values(*model.parameters().front()), std::back_inserter(norms));
    return norms;
  };
  Values alone;
  on_one_granted_thread([&] { alone = train(); });
  EXPECT_TRUE(train() == alone);
}

TEST(Overlap, NeverLetsAStoreOrALaterCheckPassAFailure) {
  std::deque<Buffer> counters;
  for (int i = 0; i < 6; ++i) counters.emplace_back(evaluate(zeros({40'000})));
  auto step = compile(
      [&](const Tensor& x, const Tensor& flag) {
        check(sum(tanh(matmul(x, x))) < 0, "the slow check");
        check(flag, "the quick check");
        for (Buffer& counter : counters) counter = counter + 1;
      },
      {.threads = 8});
  const Tensor x = evaluate(ones({200, 200}));
  for (int run = 0; run < 10; ++run)
    EXPECT_THAT([&] { step(x, evaluate(zeros({}, DType::boolean))); },
                fails_with("the slow check"));
  for (const Buffer& counter : counters) EXPECT_EQ(sum(counter).item<float>(), 0);
}

TEST(Overlap, SweepsManySmallUpdatesWithAllThreads) {
  std::deque<Buffer> weights;
  for (int i = 0; i < 200; ++i) weights.emplace_back(evaluate(zeros({8000})));
  auto step = compile(
      [&] {
        for (Buffer& weight : weights) weight = weight * 0.9;
      },
      {.threads = 16});
  step.prepare();
  EXPECT_EQ(step.report().barriers, 0);
  EXPECT_LT(step.report().serial_share, 0.1);
}

// Each weight has a step count of its own, whose scalars must not share bytes with the next one's.
TEST(Overlap, SweepsClippedUpdatesWithFewBarriers) {
  constexpr int kWeights = 60;
  std::deque<Parameter> weights;
  std::vector<Parameter*> all;
  for (int i = 0; i < kWeights; ++i) all.push_back(&weights.emplace_back(zeros({256, 256})));
  AdamW optimizer(all, {.clip = 1});
  auto step = compile(
      [&](const Tensor& x) {
        Tensor loss = scalar(0.0F);
        for (const Parameter& weight : weights) loss += sum(tanh(weight * x));
        optimizer.update(grad(loss, all));
      },
      {.threads = 16});
  step.prepare(zeros({256, 256}));
  EXPECT_LT(step.report().barriers, kWeights / 2);
}

TEST(Overlap, SharesAProfilesTimeAmongTheCalls) {
  auto step = compile([](const Tensor& x) { return std::pair{matmul(x, x), tanh(x)}; },
                      {.threads = 4, .profile = true});
  const Tensor x = evaluate(ones({256, 256}));
  step(x);
  const Profile profile = step.profile();
  double end = profile.events.back().start_seconds + profile.events.back().seconds;
  EXPECT_NEAR(end, profile.seconds, 1e-9);
  for (auto event = profile.events.rbegin(); event->flops > 0; ++event) {
    EXPECT_GT(event->seconds, 0) << event->name;
    EXPECT_NEAR(event->start_seconds + event->seconds, end, 1e-9);
    end = event->start_seconds;
  }
}

}  // namespace
}  // namespace gradatim
