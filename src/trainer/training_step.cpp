#include "trainer/training_step.h"

#include <fmt/format.h>
#include <gradatim/ops.h>

#include "base/error.h"
#include "base/shape.h"
#include "base/units.h"
#include "trainer/lora.h"

namespace gradatim::trainer {
namespace {

constexpr std::int64_t kDefaultLength = 512;
// Keeps a slip in train.batch from filling the memory before anything can report it.
constexpr std::int64_t kMaxBatchTokens = std::int64_t{1} << 24;

// The program's code, LLVM, oneDNN's kernels and the heap; and what each layer adds to the graphs.
// These are fixed, and not measured, so that equal settings get the same plan.
constexpr std::int64_t kBaseOverhead = 128_MiB;
constexpr std::int64_t kOverheadPerParameter = 48_KiB;
// So many times as many ops.
constexpr std::int64_t kGrowthWithNanChecks = 4;

// These give a step file the names of its arguments and results.
struct Labelled {
  Tensor tokens, labels;
  void fields(auto& visit) {
    visit("tokens", tokens);
    visit("labels", labels);
  }
};

struct Measures {
  Tensor loss, grad_norm;
  void fields(auto& visit) {
    visit("loss", loss);
    visit("grad_norm", grad_norm);
  }
};

Batching batching_for(const Settings& settings, const hub::ModelConfig& config) {
  const std::int64_t length =
      settings.data.length.value_or(std::min(kDefaultLength, config.max_positions));
  if (length > config.max_positions) {
    fail("data.length is {}, but {} has only {} positions; set data.length={} or less", length,
         settings.model.name.string(), config.max_positions, config.max_positions);
  }
  if (settings.train.batch > kMaxBatchTokens / length) {
    fail("a batch of {} rows of {} tokens is past the limit of {} tokens; lower train.batch",
         settings.train.batch, length, kMaxBatchTokens);
  }
  Batching batching{.rows = settings.train.batch, .length = length};
  if (settings.data.shuffle) batching.shuffle_seed = settings.train.seed;
  return batching;
}

// The classes of the modules that are first in a list.
std::vector<std::string> layer_classes(nn::CausalLM& model) {
  std::vector<std::string> names;
  for (const auto& [path, module] : model.named_modules()) {
    if (path.ends_with(".0")) names.push_back(module->class_name());
  }
  return names;
}

std::unique_ptr<nn::CausalLM> model_for(const Settings& settings, hub::ModelConfig config) {
  if (settings.model.dropout) config.set_dropout(*settings.model.dropout);
  std::visit([&](auto& of) { of.scan_layers = settings.model.scan_layers; }, config.architecture);
  manual_seed(settings.train.seed);
  std::unique_ptr<nn::CausalLM> model = hub::make_model(config);
  nn::mark_pure_modules(*model, settings.model.pure_modules.value_or(layer_classes(*model)));
  nn::mark_checkpointed_modules(*model, settings.model.checkpoint_modules);
  return model;
}

}  // namespace

TrainingStep::TrainingStep(const Settings& settings, const hub::ModelSource& source)
    : config_(hub::read_model_config(source.base().get("config.json"))),
      batching_(batching_for(settings, config_)),
      model_(model_for(settings, config_)),
      lora_(add_adapters(*model_, settings, source, config_.stored_dtype)),
      optimizer_(*model_, {.lr = settings.optimizer.lr,
                           .weight_decay = settings.optimizer.weight_decay,
                           .decay_vectors = false,
                           .clip = settings.optimizer.clip}),
      settings_(settings),
      step_(compiled(0)) {}

TrainingStep::Compiled TrainingStep::compiled(std::int64_t memory_budget) {
  memory_budget_ = memory_budget;
  return {[this](const Batch& batch) { return record(batch); },
          {.check_nan = settings_.train.check_nan,
           .profile = settings_.profile,
           .memory_budget = memory_budget}};
}

std::pair<Tensor, Tensor> TrainingStep::record(const Batch& batch) {
  const Tensor loss = model_->loss(batch.tokens, batch.labels);
  const Tensor grad_norm = optimizer_.update(grad(loss, *model_));
  return {loss, grad_norm};
}

std::int64_t TrainingStep::parameter_count() const {
  std::int64_t count = 0;
  for (const Parameter* parameter : model_->parameters()) count += parameter->value().numel();
  return count;
}

Batch TrainingStep::blank_batch() const { return trainer::blank_batch(batching_); }

void TrainingStep::prepare_within(std::int64_t process_bytes, std::string_view limit) {
  std::int64_t least = 0;
  try {
    step_ = compiled(std::max<std::int64_t>(process_bytes - overhead_bytes_, 1));
    step_.prepare(blank_batch());
  } catch (const BudgetError& error) {
    least = error.least_budget() + overhead_bytes_;
  }
  // What tokenizing and compiling take can only be measured, and varies a little from run to run.
  const std::int64_t so_far = os::peak_resident_bytes();
  if (least == 0 && so_far <= process_bytes) return;
  const std::int64_t to_prepare = so_far + so_far / 8;
  fail("training does not fit {} ({}): the least that works is train.memory_budget={}MiB. {}",
       limit, in_units(process_bytes), ceil_div(std::max(least, to_prepare), 1_MiB),
       least >= to_prepare ? "A lower train.batch or data.length needs less"
                           : "Tokenizing the text and compiling take that much");
}

std::optional<std::int64_t> TrainingStep::prepare(std::int64_t data_bytes,
                                                  std::int64_t machine_bytes) {
  const std::int64_t for_graphs = kOverheadPerParameter * std::ssize(model_->parameters());
  overhead_bytes_ = kBaseOverhead +
                    for_graphs * (settings_.train.check_nan ? kGrowthWithNanChecks : 1) +
                    data_bytes;
  std::optional<std::int64_t> chosen;
  if (settings_.train.memory_budget) {
    prepare_within(settings_.train.memory_budget->count, "its budget");
  } else {
    step_ = compiled(0);
    step_.prepare(blank_batch());
    // A tenth is left for the system.
    const std::int64_t room = machine_bytes / 10 * 9 / 1_MiB * 1_MiB;
    if (report().peak_bytes() + overhead_bytes_ > room)
      prepare_within(chosen.emplace(room), "nine tenths of this machine's memory");
  }
  os::trim_heap();
  return chosen;
}

std::string TrainingStep::ir(std::string_view stage) {
  // The exported form knows the names of the inputs.
  return stage == "stablehlo" ? exported().ir(stage) : step_.ir(stage);
}

ExportedStep TrainingStep::exported() {
  using Named = std::map<std::string, Tensor>;
  ExportedStep step({.memory_budget = memory_budget_});
  step.add_state("", *model_);
  const Batch blank = blank_batch();
  const Labelled batch{blank.tokens, blank.labels};

  const auto train = [&](const Labelled& given) {
    const auto [loss, grad_norm] = record({given.tokens, given.labels});
    return Measures{loss, grad_norm};
  };
  const auto evaluate = [&](const Labelled& given) {
    return Named{{"loss", model_->loss(given.tokens, given.labels)}};
  };
  const auto predict = [&](const Named& given) {
    return Named{{"logits", model_->forward(given.at("tokens"))}};
  };
  step.add("train", train, batch);
  model_->eval();
  step.add("eval", evaluate, batch);
  step.add("predict", predict, Named{{"tokens", batch.tokens}});
  model_->train();
  return step;
}

TrainingStep::Result TrainingStep::run(const Batch& batch, double lr) {
  optimizer_.set_lr(lr);
  const auto [loss, grad_norm] = step_(batch);
  return {loss.item<double>(), grad_norm.item<double>()};
}

}  // namespace gradatim::trainer
