// Small steps on several ranks: awkward state, traffic, memory and faults.
#include <gradatim/spatial.h>

#include "distributed/host_share.h"
#include "distributed/watchdog.h"
#include "passes/composites/composites.h"
#include "sharding/job.h"
#include "support/budget.h"

namespace gradatim {
namespace {

using Sharding::data;
using Sharding::zero3;
using testing::ElementsAre;

Tensor floats(const Shape& shape, double phase = 0) {
  return evaluate(astype(wavy(shape, phase), DType::f32));
}

std::size_t bytes_held(const State& state) {
  const Tensor value = state;
  const detail::Node& node = detail::node_of(value);
  EXPECT_TRUE(node.data.empty());
  return node.shard.data ? node.shard.data->size() : 0;
}

TEST(Zero3, UnevenShards) {
  const auto train = [](const Job& job) {
    Parameter a(floats({1}));
    Parameter b(floats({5}, 1));
    Parameter c(floats({7, 1}, 2));
    AdamW optimizer({&a, &b, &c}, {.lr = 0.1, .clip = 0.1});
    auto step = compile(
        [&](const Tensor& x) {
          const Tensor loss = mean(square(tanh(matmul(x, c)) * b + a));
          return optimizer.update(grad(loss, {&a, &b, &c}));
        },
        job.options);
    Outcome outcome;
    for (int i = 0; i < 2; ++i)
      outcome["norms"].push_back(step(job.rows(floats({6, 7}, i))).item<double>());
    if (job.size() == 3) {
      EXPECT_THAT((std::array{bytes_held(a), bytes_held(b), bytes_held(c)}), ElementsAre(4, 8, 12));
    }
    EXPECT_EQ(evaluate(c).shape(), (Shape{7, 1}));
    outcome.insert({{"a", values(a)}, {"b", values(b)}, {"c", values(c)}});
    return outcome;
  };
  expect_as_one_process(train, {{3, zero3}});
}

TEST(Zero3, LeavesAnUnusedParameterAlone) {
  on_job({2, zero3}, [](const Job& job) {
    Parameter u(floats({3}));
    Parameter v(ones({1}));
    AdamW optimizer({&u, &v}, {.lr = 0.1, .weight_decay = 0.5});
    const auto train = [&](const Tensor& mask, bool uses_u) {
      Tensor loss = mean(4 * v * job.marked(mask));
      if (uses_u) loss = loss + sum(square(u));
      const Gradients gradients = grad(loss, {&u, &v});
      optimizer.update(gradients);
      return gradients.back().value;
    };
    const Tensor mask = tensor({1.0F, 0.0F});
    ExportedStep step(job.options);
    step.add_state("u", u);
    step.add("both", [&](const Tensor& x) { return train(x, true); }, mask);
    step.add("v", [&](const Tensor& x) { return train(x, false); }, mask);
    const auto all_about_u = [&] {
      std::vector<Values> all;
      for (const char* name :
           {"u", "optimizer.steps.u", "optimizer.mean.u", "optimizer.mean_square.u"})
        all.push_back(values(step.read_state(name)));
      return all;
    };
    step.run("both", {mask});
    const std::vector<Values> before = all_about_u();
    EXPECT_THAT(values(step.run("v", {mask})[0]), ElementsAre(2));
    EXPECT_EQ(all_about_u(), before);
  });
}

TEST(Zero3, PaddingReachesNoSumOrExtreme) {
  on_job({4, zero3}, [](const Job& job) {
    Buffer x(tensor({-3.0F, -1.0F, -2.0F, -4.0F, -5.0F}));
    const auto function = [&] {
      x = 1 / x;
      return stack({amax(x), amin(-x), sum(exp(0 * x)), astype(all(isfinite(x)), DType::f32)}, 0);
    };
    CompileOptions options = job.options;
    options.check_nan = true;
    EXPECT_THAT(values(compile(function, options)()), near({-0.2, 0.2, 5, 1}));
  });
}

struct Cnn : nn::Module<Cnn> {
  nn::Conv2d first{2, 5, 3}, second{5, 4, 1};
  nn::BatchNorm norm{5};
  void fields(auto& visit) {
    visit("first", first);
    visit("second", second);
    visit("norm", norm);
  }
  Tensor forward(const Tensor& x) {
    const Tensor y = max_pool2d(tanh(norm(tanh(first(x)))), 2);
    return second(interpolate(y, {3, 2}, {.mode = Interpolation::linear}));
  }
};

TEST(Sharded, ConvolutionsAndStatisticsOfTheWholeBatch) {
  expect_as_one_process([](Job job) {
    manual_seed(1);
    Cnn model;
    SGD optimizer(model, {.lr = 0.1, .momentum = 0.9});
    job.options.record_once = true;
    auto step = compile(
        [&](const Tensor& x) {
          Tensor y = model(x);
          optimizer.update(grad(mean(square(y - 1)) + amax(y), model));
          return y;
        },
        job.options);
    step(job.rows(floats({6, 2, 6, 6})));
    Outcome outcome{{"y", values(step(job.rows(floats({6, 2, 6, 6}, 1))))},
                    {"variance", values(model.norm.running_var)}};
    add_weights(model, outcome);
    return outcome;
  });
}

TEST(Sharded, AScanWhoseBatchIsMarkedInItsBody) {
  expect_as_one_process([](const Job& job) {
    manual_seed(1);
    Parameter w(floats({5, 5}));
    const auto function = [&](const Tensor& xs) {
      const auto cell = [&](const Tensor& total, const Tensor& x) {
        return std::pair(total + sum(dropout(tanh(matmul(job.marked(x), w)), 0.3)), total);
      };
      return std::pair(scan(cell, zeros({}), xs).first, w.value());
    };
    return Outcome{{"total", values(compile(function, job.options)(floats({4, 6, 5})).first)}};
  });
}

TEST(Sharded, ALossWhoseLogitsComeInChunks) {
  constexpr std::int64_t kClasses = 2053;
  const std::int64_t rows = 2 * (1 + (passes::DeviceSpec().max_logits / 8 / kClasses));
  const auto train = [&](Job job) {
    Parameter head(floats({kClasses, 3}));
    Parameter gain(floats({3}));
    const auto function = [&](const Tensor& x, const Tensor& labels) {
      const Tensor loss = linear_cross_entropy(x * gain, head, labels);
      return std::tuple(loss, grad(loss, head), grad(loss, gain));
    };
    const Tensor x = job.rows(floats({rows, 3}));
    const Tensor labels = job.rows(where(arange(rows) < 99, -100, remainder(arange(rows), 777)));
    job.options.memory_budget = least_budget(function, job.options, x, labels);
    EXPECT_LT(job.options.memory_budget, 4 * kClasses * rows / 2);
    const auto [loss, of_head, of_gain] = compile(function, job.options)(x, labels);
    return Outcome{{"loss", values(loss)}, {"head", values(of_head)}, {"gain", values(of_gain)}};
  };
  expect_as_one_process(train, {{2, zero3}});
}

// ---- Traffic and memory

std::unique_ptr<nn::CausalLM> wide_llama(bool scan_layers, int layers) {
  manual_seed(1);
  return std::make_unique<nn::LlamaForCausalLM>(nn::LlamaConfig{.vocab_size = 128,
                                                                .hidden_size = 128,
                                                                .intermediate_size = 512,
                                                                .num_hidden_layers = layers,
                                                                .num_attention_heads = 2,
                                                                .tie_word_embeddings = true,
                                                                .scan_layers = scan_layers});
}

struct Training {
  explicit Training(int layers, bool scan_layers = false)
      : model(wide_llama(scan_layers, layers)) {}

  Tensor operator()(const Tensor& tokens) {
    Tensor loss = model->loss(tokens, tokens);
    optimizer.update(grad(loss, *model));
    return loss;
  }
  double weight_bytes() const {
    double bytes = 0;
    for (const Parameter* p : model->parameters()) bytes += 4.0 * p->value().numel();
    return bytes;
  }

  std::unique_ptr<nn::CausalLM> model;
  AdamW optimizer{*model, {.eps = 1e-3, .clip = 1}};
};

Tensor own_tokens(const Ranks& ranks) { return ranks.concat(reshape(arange(8), {1, 8})); }

CompileOptions simulated(int size, Sharding sharding = zero3) {
  return {.threads = 1, .sharding = sharding, .ranks = Ranks::simulated(size, 1e9, 1e-5)};
}

TEST(Traffic, IsThreePassesOverTheParametersAsReported) {
  for (const bool scan_layers : {false, true}) {
    on_job({2, zero3}, [&](const Job& job) {
      Training training(3, scan_layers);
      auto step = compile(std::ref(training), job.options);
      step(own_tokens(*job.options.ranks));
      const double passes = 3 * training.weight_bytes() / 2;
      EXPECT_NEAR(bytes_sent_by(*job.options.ranks), passes, 0.05 * passes);
      EXPECT_NEAR(step.report().sent_bytes, bytes_sent_by(*job.options.ranks), 4_KiB);
    });
  }
}

TEST(Traffic, OfLargeTensorsInTheBackgroundChangesNoResult) {
  const auto train = [](Job job) {
    Training training(2);
    job.options.threads = 2;
    job.options.memory_budget = 1_GiB;
    auto step = compile(std::ref(training), job.options);
    Outcome outcome;
    for (int i = 0; i < 2; ++i)
      outcome["losses"].push_back(step(job.rows(reshape(arange(24), {3, 8}))).item<double>());
    add_weights(*training.model, outcome);
    return outcome;
  };
  expect_as_one_process(train, {{3, zero3}});
}

TEST(Traffic, IsTwoPassesWhenEveryRankHasTheState) {
  Training training(2);
  const CompileOptions options = simulated(4, data);
  auto step = compile(std::ref(training), options);
  step.prepare(own_tokens(*options.ranks));
  const double passes = 2 * training.weight_bytes() * 3 / 4;
  EXPECT_NEAR(step.report().sent_bytes, passes, 0.01 * passes);
}

TEST(Traffic, SmallTensorsShareExchanges) {
  std::vector<Parameter> gains;
  std::vector<Parameter*> all;
  for (int i = 0; i < 40; ++i) gains.emplace_back(ones({16}));
  for (Parameter& gain : gains) all.push_back(&gain);
  SGD optimizer(all);
  const CompileOptions options = simulated(4);
  auto step = compile(
      [&](Tensor x) {
        for (const Parameter& gain : gains) x = tanh(x * gain);
        optimizer.update(grad(sum(x), all));
      },
      options);
  step.prepare(options.ranks->concat(ones({2, 16})));
  EXPECT_THAT(step.report().exchanges, testing::AllOf(testing::Ge(2), testing::Le(3)));
}

TEST(Traffic, HalfWeightsTravelAsTheyAreStored) {
  const auto function_of = [](const Parameter& w) {
    return [&w](const Tensor& x) { return sum(tanh(linear(x, astype(w, DType::f32)))); };
  };
  expect_as_one_process([&](const Job& job) {
    const Parameter w(astype(floats({63, 64}), DType::bf16));
    auto step = compile(function_of(w), job.options);
    const Tensor total = step(job.rows(floats({6, 64})));
    EXPECT_LT(step.report().sent_bytes, 2 * 63 * 64);
    return Outcome{{"total", values(total)}};
  });
}

TEST(Memory, ARankHoldsItsShareOfTheStateAndNeverAllTheWeights) {
  for (const bool scan_layers : {false, true}) {
    Training training(8, scan_layers);
    const CompileOptions options = simulated(16);
    auto step = compile(std::ref(training), options);
    step.prepare(own_tokens(*options.ranks));
    const double share = 3 * training.weight_bytes() / 16;
    EXPECT_NEAR(step.report().input_bytes, share, 0.01 * share);
    EXPECT_LT(step.report().peak_bytes(), 0.9 * training.weight_bytes()) << step.report();
    EXPECT_THAT([&] { step(own_tokens(*options.ranks)); },
                fails_with("simulated ranks can prepare"));
  }
}

TEST(Memory, ExchangesRunAsFarAheadAsTheBudgetAllows) {
  Training training(2);
  CompileOptions options = simulated(4);
  const Tensor tokens = own_tokens(*options.ranks);
  const auto report_for = [&](std::int64_t budget) {
    options.memory_budget = budget;
    auto step = compile(std::ref(training), options);
    step.prepare(tokens);
    EXPECT_LE(step.report().peak_bytes(), budget);
    return step.report();
  };
  const std::int64_t least = least_budget(std::ref(training), options, tokens);
  const Report tight = report_for(least);
  const Report ample = report_for(1_GiB);
  const Report between = report_for(ample.peak_bytes() - 1);
  EXPECT_LT(tight.peak_bytes(), between.peak_bytes());
  EXPECT_LT(between.peak_bytes(), ample.peak_bytes());
  EXPECT_LT(ample.predicted_seconds, tight.predicted_seconds);
}

TEST(Memory, SpreadKeepsOnlyThePart) {
  on_ranks(3, [](const Ranks& ranks) {
    Parameter w(floats({10}));
    ranks.spread(w);
    EXPECT_EQ(bytes_held(w), 16);
    EXPECT_EQ(values(w), values(floats({10})));
    EXPECT_EQ(bytes_held(w), 16);
  });
}

TEST(Host, IsDividedAmongTheRanksThatShareItsProcessors) {
  const Hash here{1};
  const std::vector<distributed::Seat> seats = {
      {here, 0x00ff}, {here, 0x00ff}, {here, 0x00ff}, {here, 0xff00}, {Hash{2}, 0x00ff}};
  EXPECT_EQ(distributed::threads_for(seats, 0, std::nullopt), 2);
  EXPECT_EQ(distributed::threads_for(seats, 3, std::nullopt), 8);
  EXPECT_EQ(distributed::threads_for(seats, 4, std::nullopt), 8);
  EXPECT_EQ(distributed::threads_for(seats, 3, /*quota=*/12), 3);
  EXPECT_EQ(distributed::threads_for(seats, 3, /*quota=*/2), 1);
}

// ---- Faults

TEST(Fault, OnOneRankStopsAllAndWritesNoState) {
  for (const Sharding sharding : {data, zero3}) {
    on_job({3, sharding}, [](const Job& job) {
      Parameter table(floats({4, 5}));
      AdamW optimizer({&table});
      auto step = compile(
          [&](const Tensor& ids, const Tensor& scale) {
            const Tensor loss = sum(take(table, ids) * unsqueeze(scale, 1));
            check(isfinite(optimizer.update(grad(loss, {&table}))), "the gradient is not finite");
          },
          job.options);
      const Tensor ids = job.rows(arange(3));
      const Tensor scale = job.rows(ones({3}));
      step(ids, scale);
      const Values before = values(table);
      EXPECT_THAT([&] { step(ids, job.rows(tensor({1.0F, kNaN, 1.0F}))); },
                  fails_with("the gradient is not finite"));
      // The others then get rubbish from this rank, and fail their checks too.
      EXPECT_THAT([&] { step(job.rows(arange(3) * 2), scale); },
                  testing::AllOf(fails_with("on rank 2: "), fails_with("index 4")));
      EXPECT_EQ(values(table), before);
      step(ids, scale);
      EXPECT_NE(values(table), before);
    });
  }
}

TEST(Fault, RanksWithDifferentProgramsAllStop) {
  on_job({2, zero3}, [](const Job& job) {
    Parameter w(floats({3, 3}));
    auto step = compile(
        [&](Tensor x) {
          for (int i = 0; i < 1 + (2 * job.rank()); ++i) x = tanh(matmul(x, w));
          w = w - grad(sum(x), w);
        },
        job.options);
    EXPECT_THAT([&] { step(job.rows(floats({2, 3}))); }, fails_with("programs are not the same"));
    EXPECT_EQ(values(w), values(floats({3, 3})));
  });
}

TEST(Fault, RanksWithDifferentStateOrArgumentsAllStop) {
  on_job({2, data}, [](const Job& job) {
    Buffer w(ones({3}));
    auto step = compile([&](const Tensor& x) { return sum(job.marked(x) * w); }, job.options);
    EXPECT_THAT([&] { step(floats({2, 3}, job.rank())); }, fails_with("Ranks::concat"));
    w = floats({3}, job.rank());
    EXPECT_THAT([&] { step(floats({2, 3})); }, fails_with("the same seed, weights"));
  });
}

TEST(Fault, AReadOnOneRankAloneIsAnError) {
  on_job({2, zero3}, [](const Job& job) {
    Buffer w(ones({3}));
    auto step = compile([&] { w = w + 1; }, job.options);
    step();
    EXPECT_THAT([&] { job.rank() == 0 ? void(values(w)) : step(); },
                fails_with("rank 0 is reading a sharded f32[3], but rank 1 is starting a step"));
    if (job.rank() == 0) return;
    EXPECT_THAT([&] { step(); }, fails_with("rank 0 has ended"));
  });
}

TEST(Fault, AWatchdogEndsAProcessThatWaitsTooLong) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto wait = [](double limit, std::chrono::milliseconds time) {
    const distributed::Watchdog watchdog(limit, "testing");
    std::this_thread::sleep_for(time);
  };
  wait(HUGE_VAL, std::chrono::milliseconds(10));
  EXPECT_EXIT(wait(0.01, std::chrono::minutes(1)), testing::ExitedWithCode(1), "while testing");
}

TEST(Refusal, SaysWhatRanksCannotDo) {
  const auto preparing = [](const std::function<Tensor(const Tensor&)>& function) {
    return [function] { compile(function, simulated(4)).prepare(ones({8, 8})); };
  };
  const auto rows = [](const Tensor& x) { return mark_sharding(x, {{"data", 4}}, {"data"}); };
  EXPECT_THAT(preparing([](const Tensor& x) {
                return mark_sharding(x, {{"data", 2}, {"tensor", 2}}, {"data", "tensor"});
              }),
              fails_with("use device=xla"));
  EXPECT_THAT(preparing([](const Tensor& x) { return mark_sharding(x, {{"data", 2}}, {"data"}); }),
              fails_with("a device for each rank"));
  const auto running_total = [&](const Tensor& x) { return cumsum(rows(x), 0); };
  const std::string line = line_here(-1);
  EXPECT_THAT(preparing(running_total),
              testing::AllOf(fails_with("cumsum needs rows"), fails_with(line)));
  EXPECT_THAT(preparing([&](const Tensor& x) { return linear(rows(x), rows(x)); }),
              fails_with("use device=xla"));
  EXPECT_THAT(preparing([](const Tensor& x) { return x + 1; }), fails_with("has no batch"));
  EXPECT_THAT(preparing([&](const Tensor& x) { return x * sum(rows(x)).item<float>(); }),
              fails_with("graph break"));
  EXPECT_THAT([] { ExportedStep({.ranks = Ranks::simulated(2, 1, 0)}); },
              fails_with("no sharding"));
}

}  // namespace
}  // namespace gradatim
