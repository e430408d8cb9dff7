#include "trainer/training_step.h"

#include <gradatim/ops.h>

#include "base/error.h"

namespace gradatim::trainer {
namespace {

constexpr std::int64_t kDefaultLength = 512;
// Keeps a slip in train.batch from filling the memory before anything can report it.
constexpr std::int64_t kMaxBatchTokens = std::int64_t{1} << 24;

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
  manual_seed(settings.train.seed);
  std::unique_ptr<nn::CausalLM> model = hub::make_model(config);
  nn::mark_pure_modules(*model, settings.model.pure_modules.value_or(layer_classes(*model)));
  return model;
}

}  // namespace

TrainingStep::TrainingStep(const Settings& settings, const hub::Repository& repository)
    : config_(hub::read_model_config(repository.get("config.json"))),
      batching_(batching_for(settings, config_)),
      model_(model_for(settings, config_)),
      optimizer_(*model_, {.lr = settings.optimizer.lr,
                           .weight_decay = settings.optimizer.weight_decay,
                           .decay_vectors = false,
                           .clip = settings.optimizer.clip}),
      step_([this](const Batch& batch) { return record(batch); },
            {.check_nan = settings.train.check_nan, .profile = settings.profile}) {}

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

void TrainingStep::prepare() {
  // A real batch of blank text, so that the program is the one that `run` will ask for.
  step_.prepare(Dataset(std::vector<hub::TokenId>(batching_.length), batching_).batch(0));
}

TrainingStep::Result TrainingStep::run(const Batch& batch, double lr) {
  optimizer_.set_lr(lr);
  const auto [loss, grad_norm] = step_(batch);
  return {loss.item<double>(), grad_norm.item<double>()};
}

}  // namespace gradatim::trainer
