// Language models on several ranks, against one process on the whole batch.
#include "sharding/job.h"
#include "support/budget.h"
#include "support/small_models.h"

namespace gradatim {
namespace {

using Sharding::data;
using Sharding::zero3;

constexpr std::int64_t kRows = 12;
constexpr std::int64_t kLength = 6;
constexpr std::int64_t kVocabulary = 23;
// With the usual eps, Adam blows rounding errors up wherever a gradient is truly 0.
constexpr AdamWOptions kAdam{.lr = 0.01, .eps = 1e-2, .weight_decay = 0.1, .clip = 0.5};

// Dropout is on, and few sizes are a multiple of 3 or 4.
std::unique_ptr<nn::CausalLM> model_of(Family family, bool scan_layers = false) {
  manual_seed(1);
  if (family == Family::llama) {
    return std::make_unique<nn::LlamaForCausalLM>(nn::LlamaConfig{.vocab_size = kVocabulary,
                                                                  .hidden_size = 10,
                                                                  .intermediate_size = 13,
                                                                  .num_hidden_layers = 2,
                                                                  .num_attention_heads = 4,
                                                                  .num_key_value_heads = 2,
                                                                  .head_dim = 4,
                                                                  .attention_dropout = 0.2,
                                                                  .initializer_range = 0.3,
                                                                  .scan_layers = scan_layers});
  }
  return std::make_unique<nn::GPT2LMHeadModel>(nn::GPT2Config{.vocab_size = kVocabulary,
                                                              .n_positions = 7,
                                                              .n_embd = 10,
                                                              .n_layer = 2,
                                                              .n_head = 2,
                                                              .initializer_range = 0.3,
                                                              .scan_layers = scan_layers});
}

struct Batch {
  Tensor tokens, labels, positions;
  void fields(auto& visit) {
    visit("tokens", tokens);
    visit("labels", labels);
    visit("positions", positions);
  }

  Batch map(const std::function<Tensor(const Tensor&)>& function) const {
    return {function(tokens), function(labels),
            positions.defined() ? function(positions) : Tensor()};
  }
  Tensor loss(nn::CausalLM& model, Reduction reduction = Reduction::mean) const {
    return model.loss(tokens, labels, positions, reduction);
  }
};

// Later rows count more labels, and the first of four ranks has none at all.
Batch batch_for(int step, bool is_packed = false) {
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> labels;
  std::vector<std::int64_t> positions;
  for (std::int64_t i = 0; i < kRows * kLength; ++i) {
    const std::int64_t row = i / kLength;
    tokens.push_back(((i * i) + (5 * i / 3) + step) % kVocabulary);
    labels.push_back(row < 3 || i % kLength > row / 2 ? -100 : tokens.back());
    positions.push_back(i % kLength % (2 + (row % 5)));
  }
  return {tensor(tokens, {kRows, kLength}), tensor(labels, {kRows, kLength}),
          is_packed ? tensor(positions, {kRows, kLength}) : Tensor()};
}

struct Recipe {
  bool is_packed = false;
  bool is_squeezed = false;
};

Outcome train(nn::CausalLM& model, Job job, const Recipe& recipe = {}) {
  AdamW optimizer(model, kAdam);
  const auto function = [&](const Batch& batch) {
    const Tensor loss = batch.loss(model);
    return std::pair(loss, optimizer.update(grad(loss, model)));
  };
  const auto own = [&](int step) {
    return batch_for(step, recipe.is_packed).map([&](const Tensor& x) { return job.rows(x); });
  };
  if (recipe.is_squeezed) job.options.memory_budget = least_budget(function, job.options, own(0));
  auto step = compile(function, job.options);
  Outcome outcome;
  for (int i = 0; i < 3; ++i) {
    const auto [loss, norm] = step(own(i));
    outcome["losses"].push_back(loss.item<double>());
    outcome["norms"].push_back(norm.item<double>());
  }
  EXPECT_EQ(step.report().compilations, 1);
  EXPECT_THAT(step.report().breaks, testing::IsEmpty());
  add_weights(model, outcome);
  return outcome;
}

class Model : public testing::TestWithParam<Family> {};

TEST_P(Model, TrainsOnAnyNumberOfRanks) {
  expect_as_one_process(
      [](const Job& job) {
        Outcome outcome = train(*model_of(GetParam()), job);
        EXPECT_GT(outcome["norms"][0], kAdam.clip);
        return outcome;
      },
      {{1, zero3}, {2, zero3}, {3, zero3}, {4, zero3}, {2, data}, {3, data}, {4, data}});
}

TEST_P(Model, WithScannedLayersAndPackedRows) {
  expect_as_one_process([](const Job& job) {
    return train(*model_of(GetParam(), /*scan_layers=*/true), job, {.is_packed = true});
  });
}

TEST_P(Model, WithPureAndCheckpointedLayers) {
  for (const bool scan_layers : {false, true}) {
    expect_as_one_process(
        [&](const Job& job) {
          const auto model = model_of(GetParam(), scan_layers);
          nn::mark_pure_modules(*model, {layer_class(GetParam())});
          nn::mark_checkpointed_modules(*model, {layer_class(GetParam())});
          return train(*model, job);
        },
        {{3, zero3}});
  }
}

TEST_P(Model, UnderTheLeastBudgetWithTwoThreads) {
  expect_as_one_process(
      [](Job job) {
        job.options.threads = 2;
        const auto model = model_of(GetParam(), /*scan_layers=*/GetParam() == Family::gpt2);
        return train(*model, job, {.is_squeezed = true});
      },
      {{2, zero3}});
}

// Pure and checkpointed layers in a scan, the least budget, bf16 and ZeRO-3, against a plain run on
// the CPU. CTest's sharding_cuda runs it on three simulated GPUs.
TEST_P(Model, WithEverythingAtOnceInBf16) {
  const Outcome exact = train(*model_of(GetParam()), {{.threads = 1, .device = Device::cpu()}});
  Job alone;
  alone.options.precision = DType::bf16;
  // A GPU rounds to bf16 at other places in a scan than in the same layers unrolled.
  const bool is_gpu = alone.options.device != Device::cpu();
  const Outcome rounded = train(*model_of(GetParam(), /*scan_layers=*/is_gpu), alone);
  on_job({3, zero3}, [&](Job job) {
    const auto model = model_of(GetParam(), /*scan_layers=*/true);
    nn::mark_pure_modules(*model, {layer_class(GetParam())});
    nn::mark_checkpointed_modules(*model, {layer_class(GetParam())});
    job.options.precision = DType::bf16;
    const Outcome outcome = train(*model, job, {.is_squeezed = true});
    // A sum in another order may round to the next bf16.
    expect_close(outcome, rounded, 2e-3);
    expect_close(outcome, exact, 5e-2);
    EXPECT_NE(outcome.at("losses"), exact.at("losses"));
  });
}

TEST_P(Model, SendsItsWeightsAsBf16) {
  const auto train_in_bf16 = [](Job job) {
    job.options.precision = DType::bf16;
    return train(*model_of(GetParam()), job);
  };
  const Outcome expected = train_in_bf16({});
  on_job({2, zero3}, [&](Job job) {
    expect_close(train_in_bf16(job), expected, 2e-3);
    const auto model = model_of(GetParam());
    const auto sent_in = [&](DType precision) {
      job.options.precision = precision;
      auto step = compile([&](const Batch& batch) { return batch.loss(*model); }, job.options);
      step.prepare(batch_for(0).map([&](const Tensor& x) { return job.rows(x); }));
      return step.report().sent_bytes;
    };
    EXPECT_LT(sent_in(DType::bf16), 0.75 * sent_in(DType::f32));
  });
}

TEST_P(Model, WithLora) {
  expect_as_one_process([](const Job& job) {
    const auto model = model_of(GetParam());
    nn::add_lora(*model, {.rank = 2, .dropout = 0.1});
    return train(*model, job);
  });
}

// As a trainer would: every rank has the whole batch, and gradients may wait in buffers.
TEST_P(Model, AsAnExportedStepThatAccumulates) {
  expect_as_one_process([](const Job& job) {
    const auto model = model_of(GetParam());
    AdamW optimizer(*model, kAdam);
    std::vector<Buffer> sums;
    for (const Parameter* parameter : model->parameters())
      sums.emplace_back(zeros_like(*parameter));
    Buffer counted(zeros({}));
    const auto marked = [&](const Batch& batch) {
      return batch.map([&](const Tensor& x) { return job.marked(x); });
    };
    const auto guarded_update = [&](const Gradients& gradients) {
      const Tensor norm = optimizer.update(gradients);
      check(isfinite(norm), "the gradient is not finite");
      return norm;
    };

    ExportedStep step(job.options);
    step.add_state("", *model);
    const Batch blank = batch_for(0, /*is_packed=*/true);
    step.add(
        "train",
        [&](const Batch& batch) {
          return guarded_update(grad(marked(batch).loss(*model), *model));
        },
        blank);
    step.add(
        "accumulate",
        [&](const Batch& batch) {
          const Tensor loss = marked(batch).loss(*model, Reduction::sum);
          auto sum = sums.begin();
          for (const Gradient& gradient : grad(loss, *model)) *sum++ += gradient.value;
          counted += gradatim::sum(astype(marked(batch).labels != -100, DType::f32));
          return loss;
        },
        blank);
    step.add("update", [&] {
      Gradients gradients;
      for (Parameter* parameter : model->parameters()) {
        Buffer& sum = sums[gradients.size()];
        gradients.push_back({parameter, sum / counted});
        sum = zeros_like(sum);
      }
      counted = zeros({});
      return guarded_update(gradients);
    });
    model->eval();
    step.add("eval", [&](const Batch& batch) { return marked(batch).loss(*model); }, blank);

    Outcome outcome;
    int drawn = 0;
    for (const std::string entry :
         {"train", "accumulate", "accumulate", "update", "accumulate", "update", "train", "eval"}) {
      const auto [tokens, labels, positions] = batch_for(++drawn, /*is_packed=*/true);
      const Tensor result = entry == "update" ? step.run(entry, {})[0]
                                              : step.run(entry, {tokens, labels, positions})[0];
      outcome[entry].push_back(result.item<double>());
    }
    EXPECT_EQ(step.prepare().compilations, 4);
    if (job.options.sharding == zero3) {
      std::int64_t pass = 0;
      for (const Buffer& sum : sums) {
        const std::int64_t share = (sum.value().numel() + job.size() - 1) / job.size();
        EXPECT_EQ(detail::node_of(sum).shard.data->size(), 4 * share);
        pass += 4 * share * (job.size() - 1);
      }
      // Only the norm travels in an update.
      EXPECT_LT(step.prepare(2).sent_bytes, pass / 10);
      EXPECT_LT(step.prepare(1).sent_bytes, 3.05 * pass);
    }
    for (const auto& [name, parameter] : model->named_parameters())
      outcome[name] = values(step.read_state(name));
    return outcome;
  });
}

INSTANTIATE_TEST_SUITE_P(Sharded, Model, testing::Values(Family::llama, Family::gpt2),
                         [](const auto& info) {
                           return info.param == Family::llama ? "llama" : "gpt2";
                         });

}  // namespace
}  // namespace gradatim
