// What steps allocate, copy, capture and wait for, by the simulated GPU's counters. It has two
// cards.
#include <dlfcn.h>
#include <gradatim/gradatim.h>

#include <thread>

#include "simulated_gpu/counters.h"
#include "support/tensors.h"
#include "tensor/node.h"

namespace gradatim {
namespace {

using simulated_gpu::Counters;
using testing::Each;

constexpr std::int64_t kWidth = 64;
constexpr std::uint64_t kWeightBytes = kWidth * kWidth * sizeof(float);

template <class Function>
Function* from_simulator(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw Error("run this test under scripts/with-simulated-gpu");
  return reinterpret_cast<Function*>(function);
}

Counters counters() {
  Counters now;
  from_simulator<void(Counters*)>("gradatim_simulated_counters")(&now);
  return now;
}

void reset_peak() { from_simulator<void()>("gradatim_simulated_reset_peak")(); }

struct Training {
  nn::Linear first{kWidth, kWidth};
  nn::Linear second{kWidth, kWidth};
  nn::Linear frozen{kWidth, kWidth};
  AdamW optimizer{{&first.weight, &second.weight}};

  Tensor operator()(const Tensor& x) {
    const Tensor loss = mean(square(second(dropout(tanh(first(frozen(x))), 0.5))));
    optimizer.update(grad(loss, {&first.weight, &second.weight}));
    return loss;
  }
};

TEST(Traffic, SteadyStepsAreOneGraphAndStayWithinTheirPlan) {
  const Tensor x = evaluate(ones({2, kWidth}));
  for (const bool record_once : {false, true}) {
    Training training;
    auto step = compile(std::ref(training), {.record_once = record_once, .device = Device::cuda()});
    const std::uint64_t held = counters().device_bytes;
    reset_peak();
    for (int i = 0; i < 2; ++i) step(x).item<float>();

    const Counters before = counters();
    for (int i = 1; i <= 4; ++i) {
      training.optimizer.set_lr(0.01 / i);
      manual_seed(i);
      step(x);
    }
    EXPECT_EQ(counters().synchronizations, before.synchronizations);
    step(x).item<double>();
    const Counters after = counters();
    EXPECT_EQ(after.graph_launches - before.graph_launches, 5);
    EXPECT_EQ(after.captures, before.captures);
    EXPECT_EQ(after.kernel_launches, before.kernel_launches);
    EXPECT_LT(after.bytes_uploaded - before.bytes_uploaded, kWeightBytes);
    EXPECT_EQ(after.bytes_downloaded - before.bytes_downloaded, sizeof(float));
    EXPECT_LE(after.peak_device_bytes - held, step.report().peak_bytes());
  }
}

TEST(Traffic, TheReportCountsTheLaunchesAndTheirBytes) {
  const Tensor x = evaluate(ones({kWidth, kWidth}));
  Parameter weight(x * 2);
  auto step = compile(
      [&](const Tensor& input) {
        const Tensor sums = cumsum(exp(input), 1);
        const Scope scope("optimizer", Phase::update);
        weight = weight - sums;
      },
      {.device = Device::cuda()});
  step.prepare(x);
  evaluate(weight.value());
  const Counters before = counters();
  step(x);
  values(weight);
  const Report report = step.report();
  EXPECT_EQ(report.launches, 3);
  EXPECT_EQ(counters().kernel_launches - before.kernel_launches, 3);
  EXPECT_EQ(report.kernel_bytes_moved, 4 * kWeightBytes);
  EXPECT_EQ(report.update_bytes_moved, 3 * kWeightBytes);
  EXPECT_EQ(report.library_bytes_moved, 0);
}

TEST(Traffic, AnotherGpuReadsStateWhereItIsAndMovesItToWrite) {
  Buffer a(ones({kWidth}));
  const auto home = [&] { return detail::current_data(a)->device(); };
  compile([&] { a = a + 1; }, {.device = Device::cuda(0)})();

  const Tensor read = compile([&] { return a * 2; }, {.device = Device::cuda(1)})();
  EXPECT_THAT(values(read), Each(4));
  EXPECT_THAT(values(read + a), Each(6));
  EXPECT_EQ(home(), Device::cuda(0));

  compile([&] { a = a + 1; }, {.device = Device::cuda(1)})();
  EXPECT_THAT(values(a), Each(3));
  EXPECT_EQ(home(), Device::cuda(1));
}

TEST(Traffic, TwoGpusReadEachOthersResultsAtOnce) {
  const auto on_gpu = [](int index) {
    return compile([](const Tensor& x) { return x + 1; }, {.device = Device::cuda(index)});
  };
  const auto work = [&](int index) {
    const Tensor theirs = on_gpu(1 - index)(ones({kWidth}));
    auto step = on_gpu(index);
    for (int i = 0; i < 1000; ++i) ASSERT_THAT(values(step(theirs)), Each(3));
  };
  const std::jthread other(work, 1);
  work(0);
}

TEST(Traffic, TheLaunchesOfAScanOnChipDoNotDependOnItsLength) {
  const auto launches_for = [](std::int64_t length) {
    const Tensor xs = evaluate(ones({length, 2, 4}));
    const Tensor weight = evaluate(full({4, 4}, 0.25));
    auto step = compile(
        [&] {
          const auto cell = [&](const Tensor& h, const Tensor& x) {
            return std::pair{tanh(matmul(h, weight) + x), std::tuple{}};
          };
          return grad(sum(scan(cell, zeros({2, 4}), xs).first), xs);
        },
        {.device = Device::cuda()});
    const std::uint64_t before = counters().kernel_launches;
    values(step());
    return counters().kernel_launches - before;
  };
  EXPECT_EQ(launches_for(2000), launches_for(5));
}

TEST(Traffic, ALongScanOffChipIsASmallGraphLaunchedManyTimes) {
  // The table is too large for a block, and the length has no divisor.
  constexpr std::int64_t kLength = 12'007;
  constexpr std::int64_t kEntries = 50'000;
  std::vector<std::int64_t> table(kEntries);
  for (std::int64_t i = 0; i < kEntries; ++i) table[i] = (i * i + 7) % (kEntries - kLength);
  for (const bool reverse : {false, true}) {
    Values expected(kLength);
    for (std::int64_t done = 0, at = 0; done < kLength; ++done) {
      const std::int64_t t = reverse ? kLength - 1 - done : done;
      expected[t] = at = table[at + t];
    }
    auto step = compile(
        [&](const Tensor& successors) {
          const auto follow = [&](const Tensor& at, const Tensor& t) {
            const Tensor next = take(successors, at + t);
            return std::pair{next, next};
          };
          return scan(follow, zeros({1}, DType::i64), arange(kLength), {.reverse = reverse}).second;
        },
        {.device = Device::cuda()});
    const Tensor successors = tensor(table, {kEntries});
    EXPECT_EQ(values(step(successors)), expected);
    const Counters before = counters();
    EXPECT_EQ(values(step(successors)), expected);
    const Counters after = counters();
    EXPECT_EQ(after.captures, before.captures);
    EXPECT_GT(after.graph_launches - before.graph_launches, 20);
    EXPECT_LT(after.kernel_launches - before.kernel_launches, kLength / 10);
  }
}

}  // namespace
}  // namespace gradatim
