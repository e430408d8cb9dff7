// Steps on the GPU, against the same steps on the CPU.
#include <gradatim/gradatim.h>

#include <thread>

#include "support/budget.h"
#include "support/scratch.h"
#include "support/tensors.h"
#include "tensor/node.h"

namespace gradatim {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Device kGpu = Device::cuda();

Tensor batch(const Shape& shape, double phase = 0) {
  return evaluate(astype(wavy(shape, phase), DType::f32));
}

Device device_of(const Tensor& x) { return detail::current_data(x)->device(); }
const std::byte* address_of(const Tensor& x) { return detail::current_data(x)->address(); }

void append(Values& all, const Tensor& x) {
  for (const double value : values(x)) all.push_back(value);
}

// `scenario` takes the options for its steps, and returns what it saw.
void expect_as_on_cpu(const auto& scenario, CompileOptions options = {}) {
  manual_seed(1);
  const Values expected = scenario(options);
  options.device = kGpu;
  manual_seed(1);
  EXPECT_THAT(scenario(options), near(expected, 2e-5));
}

struct Block : nn::Module<Block> {
  nn::Linear linear{8, 8};
  void fields(auto& visit) { visit("linear", linear); }
  Tensor forward(const Tensor& x) const { return x + dropout(tanh(linear(x)), 0.25); }
};

struct Net : nn::Module<Net> {
  std::vector<Block> blocks = std::vector<Block>(3);
  void fields(auto& visit) { visit("blocks", blocks); }
  Tensor forward(Tensor x) {
    for (Block& block : blocks) x = block(x);
    return x;
  }
};

struct Training {
  Net net;
  AdamW optimizer{net, {.lr = 0.01}};

  Tensor operator()(const Tensor& x) {
    const Tensor loss = mean(square(net(x)));
    optimizer.update(grad(loss, net));
    return loss;
  }
  Parameter& weight() { return net.blocks[0].linear.weight; }

  // The losses of three steps under a falling learning rate, and then a weight.
  Values run(const CompileOptions& options) {
    auto step = compile(std::ref(*this), options);
    Values seen;
    for (int i = 0; i < 3; ++i) {
      optimizer.set_lr(0.01 / (i + 1));
      append(seen, step(batch({4, 8}, i)));
    }
    EXPECT_EQ(step.report().compilations, 1);
    EXPECT_EQ(device_of(weight()), options.device);
    append(seen, weight());
    return seen;
  }

  ExportedStep exported(const CompileOptions& options) {
    ExportedStep step(options);
    step.add_state("net", net);
    step.add("train", *this, batch({4, 8}));
    return step;
  }
};

// ---- Recording

TEST(GpuSteps, Train) {
  const auto train = [](const CompileOptions& options) { return Training().run(options); };
  expect_as_on_cpu(train);
  expect_as_on_cpu(train, {.record_once = true});
}

TEST(GpuSteps, PureModules) {
  expect_as_on_cpu(
      [](const CompileOptions& options) {
        Training training;
        for (Block& block : training.net.blocks) block.mark_pure();
        return training.run(options);
      },
      {.check_purity = true});
}

TEST(GpuSteps, Checkpointing) {
  expect_as_on_cpu([](const CompileOptions& options) {
    Training training;
    for (Block& block : training.net.blocks) block.mark_checkpointed();
    return training.run(options);
  });
}

TEST(GpuSteps, Scans) {
  expect_as_on_cpu([](const CompileOptions& options) {
    Parameter w(batch({4, 4}, 1));
    const auto cell = [&](const Tensor& h, const Tensor& x) {
      const Tensor next = tanh(matmul(h, w) + x);
      return std::pair(next, sum(next));
    };
    auto step = compile(
        [&](const Tensor& xs) {
          const auto [last, ys] = scan(cell, zeros({2, 4}), xs);
          w = w - 0.1 * grad(sum(last) + mean(ys), w);
          return ys;
        },
        options);
    Values seen;
    for (int i = 0; i < 2; ++i) append(seen, step(batch({5, 2, 4}, i)));
    append(seen, w);
    return seen;
  });
}

TEST(GpuSteps, AGraphBreakComputesOnTheStepsDevice) {
  expect_as_on_cpu([](const CompileOptions& options) {
    Buffer total(batch({4}));
    auto step = compile(
        [&](const Tensor& x) {
          const Tensor y = total + x;
          const Tensor largest = amax(y);
          total = largest.item<float>() > 2 ? y / 2 : y;
          EXPECT_EQ(device_of(largest), options.device);
        },
        options);
    Values seen;
    for (int i = 0; i < 3; ++i) {
      step(ones({4}));
      append(seen, total);
    }
    EXPECT_EQ(step.report().breaks.size(), 1);
    return seen;
  });
}

TEST(GpuSteps, AReplaysConstantsMoveOnceAndStayPure) {
  const Tensor table = batch({6});
  const Values expected = values(table * 2 + 1);
  auto step =
      compile([&](const Tensor& x) { return x * table + tensor<float>({1, 1, 1, 1, 1, 1}); },
              {.record_once = true, .check_purity = true, .device = kGpu});
  const Tensor twos = evaluate(full({6}, 2));
  EXPECT_THAT(values(step(twos)), near(expected));
  const std::byte* address = address_of(table);
  EXPECT_THAT(values(step(twos)), near(expected));
  EXPECT_EQ(device_of(table), kGpu);
  EXPECT_EQ(address_of(table), address);
  EXPECT_EQ(device_of(twos), Device::cpu());
}

// ---- State

TEST(GpuState, KeepsItsAddressWhileSnapshotsKeepTheirValues) {
  for (const bool record_once : {false, true}) {
    Buffer a(ones({2}));
    auto step = compile([&] { a = a + 1; }, {.record_once = record_once, .device = kGpu});
    step();
    const std::byte* address = address_of(a);
    const Tensor kept = a;
    step();
    EXPECT_THAT(values(kept), ElementsAre(2, 2));
    EXPECT_THAT(values(a), ElementsAre(3, 3));
    EXPECT_EQ(address_of(a), address);

    for (const Tensor& value : {tensor<float>({7, 7}), full({2}, 7), evaluate(kept + 5)}) {
      a = value;
      step();
      EXPECT_THAT(values(a), ElementsAre(8, 8));
      EXPECT_THAT(values(value), ElementsAre(7, 7));
      EXPECT_EQ(address_of(a), address);
    }
  }
}

TEST(GpuState, TwoStatesThatShareAValuePartWays) {
  Buffer online(ones({2}));
  Buffer target(zeros({2}));
  auto step = compile([&] { online = online + target; }, {.device = kGpu});
  step();
  target = online;
  step();
  step();
  EXPECT_THAT(values(online), ElementsAre(3, 3));
  EXPECT_THAT(values(target), ElementsAre(1, 1));
}

TEST(GpuState, AScalarThatIsOnlyReadStaysOnTheHost) {
  Buffer rate(scalar(1.0F));
  Buffer total(scalar(0.0F));
  auto step = compile([&] { total = total + rate; }, {.record_once = true, .device = kGpu});
  step();
  rate = scalar(10.0F);
  step();
  EXPECT_EQ(total.value().item<double>(), 11);
  EXPECT_EQ(device_of(rate), Device::cpu());
  EXPECT_EQ(device_of(total), kGpu);
}

TEST(GpuState, ReadsLeaveItOnTheGpu) {
  Buffer a(ones({2}));
  auto on_gpu = compile([&] { a = a * 2; }, {.device = kGpu});
  on_gpu();
  const std::byte* address = address_of(a);

  const Tensor on_cpu = compile([&] { return a + 1; })();
  EXPECT_THAT(values(on_cpu), ElementsAre(3, 3));
  EXPECT_EQ(device_of(on_cpu), Device::cpu());
  EXPECT_EQ(device_of(evaluate(sum(a))), kGpu);
  EXPECT_EQ(sum(a).item<double>(), 4);
  EXPECT_EQ((std::ostringstream() << a).str(), "f32[2] {2, 2}");
  EXPECT_EQ(address_of(a), address);

  compile([&] { a = a + 1; })();
  EXPECT_EQ(device_of(a), Device::cpu());
  on_gpu();
  EXPECT_THAT(values(a), ElementsAre(6, 6));
}

TEST(GpuState, NewWeightsAreTheSameAfterAStepOnEitherDevice) {
  const auto draw_after_a_step = [](Device device) {
    manual_seed(3);
    compile([] { return rand({2}); }, {.device = device})();
    const Tensor drawn = evaluate(randn({5}));
    EXPECT_EQ(device_of(drawn), Device::cpu());
    return values(drawn);
  };
  EXPECT_EQ(draw_after_a_step(kGpu), draw_after_a_step(Device::cpu()));
}

TEST(GpuState, InitialWeightsHaveTheBitsOfTheCpusEvenAtAGraphBreak) {
  const auto initial = [](Device device) {
    manual_seed(3);
    const Parameter w(randn({256}));
    compile([&] { sum(w).item<float>(); }, {.device = device})();
    EXPECT_EQ(device_of(w), device);
    return floats(w);
  };
  EXPECT_EQ(initial(kGpu), initial(Device::cpu()));
}

TEST(GpuState, AStepMayMakeIt) {
  std::optional<Buffer> total;
  auto step = compile(
      [&](const Tensor& x) {
        if (!total) total.emplace(zeros({2}));
        *total = *total + x;
      },
      {.device = kGpu});
  step(ones({2}));
  step(ones({2}));
  EXPECT_THAT(values(*total), ElementsAre(2, 2));
}

TEST(GpuState, BorrowedMemoryIsReadAfreshAndNeverWritten) {
  for (const bool record_once : {false, true}) {
    std::vector<float> argument = {1, 2};
    std::vector<float> read = {10, 20};
    const std::vector<float> initial = {100, 200};
    Buffer offset(borrow(read, {2}));
    Buffer total(borrow(initial, {2}));
    auto step = compile([&](const Tensor& x) { total = total + offset + x; },
                        {.record_once = record_once, .device = kGpu});
    const Tensor x = borrow(argument, {2});
    step(x);
    argument[0] = 3;
    read[1] = 40;
    step(x);
    EXPECT_THAT(values(total), ElementsAre(124, 264));
    EXPECT_THAT(initial, ElementsAre(100, 200));
    EXPECT_EQ(device_of(offset), Device::cpu());
  }
}

TEST(GpuState, FrozenWeightsUploadOnce) {
  Parameter frozen(tensor<float>({1, 2}));
  frozen.freeze();
  const std::weak_ptr<Storage> on_the_host = detail::current_data(frozen);
  auto step = compile([&](const Tensor& x) { return x * frozen; }, {.device = kGpu});
  EXPECT_THAT(values(step(full({2}, 3))), ElementsAre(3, 6));
  EXPECT_TRUE(on_the_host.expired());
  EXPECT_EQ(device_of(frozen), kGpu);
}

TEST(GpuSteps, EachCallOwnsItsResults) {
  auto step = compile([](const Tensor& x) { return std::pair(x * 2, x); }, {.device = kGpu});
  const auto first = step(tensor<float>({1, 2}));
  const auto second = step(first.first);
  const auto third = step(second.first);
  EXPECT_EQ(device_of(first.first), kGpu);
  EXPECT_THAT(values(first.first), ElementsAre(2, 4));
  EXPECT_THAT(values(first.second), ElementsAre(1, 2));
  EXPECT_THAT(values(second.first), ElementsAre(4, 8));
  EXPECT_THAT(values(third.first), ElementsAre(8, 16));
  EXPECT_EQ(step.report().compilations, 1);
}

// ---- Failures and effects

TEST(GpuFailures, ChangeNoState) {
  Buffer a(ones({3}));
  Buffer noise(zeros({3}));
  const auto function = [&](const Tensor& x, const Tensor& index) {
    a = a + 1;
    noise = rand({3});
    check(x != 0, "x is not zero");
    return sqrt(x) + take(a, index, 0);
  };
  auto step = compile(function, {.check_nan = true, .device = kGpu});
  const auto call = [&](float x, int index) { return step(scalar(x), tensor({index})); };
  manual_seed(5);
  call(1, 0);
  const Values first = values(noise);

  EXPECT_THAT([&] { call(0, 0); }, fails_with("x is not zero"));
  EXPECT_THAT([&] { call(0, 0); }, fails_with_code(Error::Code::check_failed));
  EXPECT_THAT([&] { call(1, 3); }, fails_with_code(Error::Code::index_out_of_range));
  EXPECT_THAT([&] { call(-1, 0); }, fails_with_code(Error::Code::nan_found));
  EXPECT_THAT(values(a), ElementsAre(2, 2, 2));
  EXPECT_EQ(values(noise), first);

  EXPECT_THAT(values(call(4, 2)), ElementsAre(5));
  manual_seed(5);
  EXPECT_EQ(values(rand({3})), first);
  EXPECT_EQ(values(rand({3})), values(noise));
}

TEST(GpuSteps, DebugPrint) {
  auto step = compile([](const Tensor& x) { debug_print("twice", x * 2); }, {.device = kGpu});
  testing::internal::CaptureStderr();
  step(tensor<float>({1, 2}));
  step(tensor<float>({3, 4}));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "twice: f32[2] {2, 4}\ntwice: f32[2] {6, 8}\n");
}

// ---- Plans and reports

TEST(GpuSteps, FitABudget) {
  const Tensor x = batch({1024, 16});
  Parameter w(batch({16, 16}, 1) / 4);
  const auto gradient = [&](Tensor h) {
    for (int i = 0; i < 12; ++i) h = tanh(matmul(h, w));
    return grad(mean(h), w);
  };
  auto fastest = compile(gradient, {.device = kGpu});
  const Values expected = values(fastest(x));
  const std::int64_t least = least_budget(gradient, {.device = kGpu}, x);
  EXPECT_LT(least, fastest.report().peak_bytes());

  auto smallest = compile(gradient, {.memory_budget = least, .device = kGpu});
  EXPECT_THAT(values(smallest(x)), near(expected));
  EXPECT_LE(smallest.report().peak_bytes(), least);
  EXPECT_THAT([&] { compile(gradient, {.memory_budget = least - 1, .device = kGpu})(x); },
              fails_with_code(Error::Code::over_budget));
}

TEST(GpuSteps, ARunUsesThePreparedProgram) {
  Training training;
  ExportedStep step = training.exported({.device = kGpu});
  step.prepare();
  EXPECT_FALSE(detail::current_data(training.weight()));
  step(batch({4, 8}));
  step(batch({4, 8}));
  EXPECT_EQ(step.prepare().compilations, 1);
}

TEST(GpuSteps, Profile) {
  Training training;
  auto step = compile(std::ref(training), {.profile = true, .device = kGpu});
  step(batch({4, 8}));
  const Profile profile = step.profile();
  EXPECT_THAT(profile.events,
              testing::Contains(testing::Field(&Profile::Event::scope, HasSubstr("blocks.2"))));
  for (const Profile::Event& event : profile.events) {
    EXPECT_GE(event.seconds, 0);
    EXPECT_LE(event.start_seconds + event.seconds, profile.seconds + 1e-9);
  }
}

// ---- Files

class GpuFiles : public ScratchTest, public testing::WithParamInterface<std::pair<Device, Device>> {
 protected:
  static Values two_steps(ExportedStep& step) {
    Values seen;
    for (int i = 0; i < 2; ++i) append(seen, step(batch({4, 8}, i))[0]);
    append(seen, step.read_state("net.blocks.0.linear.weight"));
    return seen;
  }

  const Device from = GetParam().first;
  const Device to = GetParam().second;
  // A run that resumes on the same device gives the same bits.
  const double tolerance = from == to ? 0 : 2e-5;
  Training training;
  ExportedStep first = training.exported({.device = from});
};

TEST_P(GpuFiles, AStepFileContinues) {
  two_steps(first);
  first.save(folder / "step.gstep");
  EXPECT_EQ(device_of(training.weight()), from);
  ExportedStep second = load(folder / "step.gstep", {.device = to});
  EXPECT_THAT(two_steps(second), near(two_steps(first), tolerance));
  EXPECT_EQ(device_of(second.read_state("net.blocks.0.linear.weight")), to);
}

TEST_P(GpuFiles, ACheckpointContinues) {
  two_steps(first);
  first.save_checkpoint(folder / "checkpoint");
  EXPECT_EQ(device_of(training.weight()), from);
  const Values expected = two_steps(first);

  Training other;
  ExportedStep second = other.exported({.device = to});
  two_steps(second);
  second.load_checkpoint(folder / "checkpoint");
  EXPECT_THAT(two_steps(second), near(expected, tolerance));
}

INSTANTIATE_TEST_SUITE_P(Devices, GpuFiles,
                         testing::Values(std::pair(Device::cpu(), kGpu),
                                         std::pair(kGpu, Device::cpu()), std::pair(kGpu, kGpu)));

using GpuSaving = ScratchTest;

TEST_F(GpuSaving, StreamsStateThatIsLargerThanItsBuffer) {
  constexpr std::int64_t kCount = (1 << 20) + 3;
  Buffer large(arange(kCount, DType::f32));
  ExportedStep step({.device = kGpu});
  step.add_state("large", large);
  step.add("ends", [&] { return slice(large, 0, kCount - 2, kCount); });
  step();
  ASSERT_EQ(device_of(large), kGpu);

  step.save(folder / "step.gstep");
  step.save_checkpoint(folder / "checkpoint");
  const std::vector<float> expected = floats(arange(kCount, DType::f32));
  ExportedStep loaded = load(folder / "step.gstep");
  EXPECT_TRUE(floats(loaded.read_state("large")) == expected);
  loaded.write_state("large", zeros({kCount}));
  loaded.load_checkpoint(folder / "checkpoint");
  EXPECT_TRUE(floats(loaded.read_state("large")) == expected);
}

// ---- Threads

TEST(GpuThreads, ShareAWeightAndKeepTheirOwnState) {
  const Parameter shared(tensor<float>({1, 2}));
  const auto work = [&](Values& seen) {
    Buffer total(zeros({2}));
    auto step = compile([&](const Tensor& x) { total = total + x * shared; }, {.device = kGpu});
    for (int i = 0; i < 10; ++i) step(scalar(static_cast<float>(i)));
    seen = values(total);
  };
  Values first;
  Values second;
  {
    const std::jthread one(work, std::ref(first));
    const std::jthread other(work, std::ref(second));
  }
  EXPECT_THAT(first, ElementsAre(45, 90));
  EXPECT_EQ(second, first);
}

TEST(GpuThreads, TakeTurnsWithOneExportedStep) {
  Buffer total(zeros({2}));
  ExportedStep step({.device = kGpu});
  step.add("add", [&](const Tensor& x) { total = total + x; }, ones({2}));
  const auto work = [&](float amount) {
    for (int i = 0; i < 10; ++i) step(tensor({amount, -amount}));
  };
  {
    const std::jthread one(work, 1);
    const std::jthread other(work, 100);
  }
  EXPECT_THAT(values(total), ElementsAre(1010, -1010));
}

}  // namespace
}  // namespace gradatim
