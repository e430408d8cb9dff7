// What ranks on GPUs add. With GRADATIM_TEST_DEVICE=cuda the other files' tests run there too.
#include "sharding/job.h"

namespace gradatim {
namespace {

class OnGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (oracle::test_device() == Device::cpu())
      GTEST_SKIP() << "it needs GRADATIM_TEST_DEVICE=cuda";
  }
};

TEST_F(OnGpus, EachRankKeepsItsShardOnItsOwnCard) {
  on_job({3, Sharding::zero3}, [](const Job& job) {
    Buffer total(zeros({7}));
    auto step = compile([&](const Tensor& x) { total += sum(x, {0}); }, job.options);
    const auto shard = [&] { return detail::node_of(total.value()).shard.data.get(); };
    step(job.rows(ones({3, 7})));
    const std::byte* address = shard()->address();
    for (int i = 0; i < 2; ++i) step(job.rows(ones({3, 7})));
    EXPECT_EQ(shard()->device(), Device::cuda(job.rank()));
    EXPECT_EQ(shard()->address(), address);
    EXPECT_EQ(values(total), Values(7, 9));

    CompileOptions on_cpu = job.options;
    on_cpu.device = Device::cpu();
    compile([&] { total += 1; }, on_cpu)();
    step(job.rows(ones({3, 7})));
    EXPECT_EQ(values(total), Values(7, 13));
  });
}

// The simulated NCCL faults unless all ranks launch the graphs of one capture, or none.
TEST_F(OnGpus, AllRanksCaptureAgainWhenTheStateOfOneMoves) {
  on_job({2, Sharding::zero3}, [](const Job& job) {
    Buffer total(zeros({6}));
    auto step = compile([&](const Tensor& x) { total += sum(x, {0}); }, job.options);
    for (int i = 0; i < 8; ++i) {
      // A step leaves a value that is held where it is, and writes elsewhere.
      const Tensor held = job.rank() == 1 && i == 3 ? total.value() : Tensor();
      step(job.rows(ones({2, 6})));
    }
    EXPECT_EQ(values(total), Values(6, 16));
  });
}

TEST_F(OnGpus, AFailureOnOneRankInsideAGraphWritesNoState) {
  for (const Sharding sharding : {Sharding::data, Sharding::zero3}) {
    on_job({2, sharding}, [](const Job& job) {
      Buffer total(zeros({4}));
      // No exchange but the error all-reduce tells the other rank of the bad index.
      auto step = compile(
          [&](const Tensor& ids) {
            total += 1;
            return take(ones({3}) * sum(total), ids);
          },
          job.options);
      for (int i = 0; i < 3; ++i) step(job.rows(arange(2)));
      EXPECT_THAT([&] { step(job.rows(arange(2) * 5)); },
                  testing::AllOf(fails_with("on rank 1: "), fails_with("index 5")));
      EXPECT_EQ(values(total), Values(4, 3));
      step(job.rows(arange(2)));
      EXPECT_EQ(values(total), Values(4, 4));
    });
  }
}

TEST_F(OnGpus, TooFewAreRefusedOnEveryRank) {
  on_job({2, Sharding::data}, [](Job job) {
    job.options.device = Device::cuda(count_gpus() - 1);
    EXPECT_THAT([&] { compile([] {}, job.options); }, fails_with("need a GPU each"));
  });
}

TEST(GpusForPlanning, StartExchangesWellBeforeTheirWaits) {
  std::vector<nn::Linear> layers;
  std::vector<Parameter*> weights;
  layers.reserve(8);
  while (layers.size() < 8) weights.push_back(&layers.emplace_back(512, 512).weight);
  SGD optimizer(weights);
  const Ranks ranks = Ranks::simulated(8, 1e11, 1e-5);
  auto step = compile(
      [&](Tensor x) {
        for (nn::Linear& layer : layers) x = tanh(layer(x));
        optimizer.update(grad(sum(x), weights));
      },
      {.sharding = Sharding::zero3, .ranks = ranks, .device = Device::cuda_for_planning()});
  step.prepare(ranks.concat(ones({64, 512})));

  int in_flight = 0;
  int products = 0;
  int overlapped = 0;
  std::istringstream plan(step.ir("plan"));
  for (std::string line; std::getline(plan, line);) {
    const auto has = [&](std::string_view text) { return line.find(text) != std::string::npos; };
    if (has("from ranks") || has("to ranks")) ++in_flight;
    if (has("wait")) --in_flight;
    if (!has("matmul")) continue;
    ++products;
    if (in_flight > 0) ++overlapped;
  }
  EXPECT_EQ(in_flight, 0);
  EXPECT_GE(products, 16);
  EXPECT_GE(overlapped, products - 3);
}

}  // namespace
}  // namespace gradatim
