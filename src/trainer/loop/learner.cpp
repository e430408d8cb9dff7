#include "trainer/loop/learner.h"

#include <gradatim/compiler.h>
#include <gradatim/ops.h>

#include "base/error.h"
#include "hub/frozen_weights.h"
#include "tensor/random.h"
#include "trainer/loop/lora.h"
#include "trainer/xla/mesh_layout.h"
#include "trainer/xla/xla_runner.h"

namespace gradatim::trainer {

// These give a step file the names of its arguments and results.
struct Learner::Inputs {
  Tensor tokens, labels, positions;
  void fields(auto& visit) {
    visit("tokens", tokens);
    visit("labels", labels);
    visit("positions", positions);
  }
};

struct Learner::Measures {
  Tensor loss, grad_norm;
  void fields(auto& visit) {
    visit("loss", loss);
    visit("grad_norm", grad_norm);
  }
};

namespace {

// Keeps a typo in train.batch from exhausting memory before anything can report it.
constexpr std::int64_t kMaxStepTokens = std::int64_t{1} << 24;

// A step that fails this has written no state.
void guard(const Tensor& value) {
  const Scope scope("optimizer", Phase::update);
  check(isfinite(value), "the loss or its gradient is not finite");
}

Mesh mesh_for(const Settings& settings, const Job& job) {
  const std::optional<std::string>& given = settings.model.mesh;
  if (settings.device.is_xla)
    return given ? parse_mesh(*given) : default_mesh(settings.model.sharding);
  if (given) fail("model.mesh needs device=xla; over MPI, model.sharding is data or zero3");
  if (job.size() == 1) return {};
  return {{"data", job.size()}};
}

data::Batching batching_for(const Settings& settings, const hub::ModelConfig& config,
                            const Mesh& mesh) {
  const std::int64_t length =
      settings.data.length.value_or(std::min(kDefaultLength, config.max_positions));
  if (length > config.max_positions) {
    fail("data.length is {}, but {} has only {} positions; set data.length={} or less", length,
         settings.model.name.string(), config.max_positions, config.max_positions);
  }
  const std::int64_t sequences = settings.train.batch * batch_ways(mesh);
  if (sequences > kMaxStepTokens / length / settings.train.accumulate) {
    fail(
        "a step of {} x {} sequences of {} tokens is past the limit of {} tokens; lower "
        "train.batch or "
        "train.accumulate",
        settings.train.accumulate, sequences, length, kMaxStepTokens);
  }
  data::Batching batching{
      .sequences = sequences, .length = length, .pack = settings.data.pack, .trim = true};
  if (settings.data.shuffle) batching.shuffle_seed = settings.train.seed;
  return batching;
}

// The classes of the repeated layers: the modules at index 0 of a list.
std::vector<std::string> layer_classes(nn::CausalLM& model) {
  std::vector<std::string> names;
  for (const auto& [path, module] : model.named_modules()) {
    if (path.ends_with(".0")) names.push_back(module->class_name());
  }
  return names;
}

std::unique_ptr<nn::CausalLM> model_for(const Settings& settings, const hub::ModelConfig& config) {
  manual_seed(settings.train.seed);
  std::unique_ptr<nn::CausalLM> model =
      config.make({.dropout = settings.model.dropout, .scan_layers = settings.model.scan_layers});
  nn::mark_pure_modules(*model, settings.model.pure_modules.value_or(layer_classes(*model)));
  nn::mark_checkpointed_modules(*model, settings.model.checkpoint_modules);
  return model;
}

}  // namespace

Learner::Learner(const Settings& settings, const hub::ModelSource& source, const Job& job,
                 Purpose purpose)
    : accumulates_(settings.train.accumulate > 1),
      on_xla_(settings.device.is_xla),
      config_(source.read_config()),
      mesh_(mesh_for(settings, job)),
      batching_(batching_for(settings, config_, mesh_)),
      model_(model_for(settings, config_)) {
  if (purpose == Purpose::training || source.adapter()) {
    lora_ = add_adapters(*model_, settings, source, config_.stored_dtype);
  } else {
    freeze_model(*model_, settings, source, config_.stored_dtype);
  }
  if (purpose == Purpose::training) {
    optimizer_.emplace(*model_, AdamWOptions{.lr = settings.optimizer.lr,
                                             .weight_decay = settings.optimizer.weight_decay,
                                             .decay_vectors = false,
                                             .clip = settings.optimizer.clip});
  }
}

std::int64_t Learner::parameter_count() const { return nn::count_parameters(*model_); }

void Learner::adopt_stored_dtypes(const hub::ModelSource& source) {
  if (!has_frozen_base() || !source.base().is_folder()) return;
  if (const auto weights = hub::Weights::find(source.base()))
    hub::convert_frozen(*model_, *weights);
}

std::optional<hub::Fingerprint> Learner::load_weights(const hub::ModelSource& source,
                                                      const Job& job,
                                                      const std::function<void()>& rebuild_steps) {
  const std::optional<hub::Weights> weights = hub::Weights::find(source.base());
  const auto spread = [&](Parameter& loaded) { job.spread(loaded); };
  if (has_frozen_base()) {
    if (weights && rebuild_steps && hub::convert_frozen(*model_, *weights)) rebuild_steps();
    source.load_frozen(*model_, weights, spread);
  } else if (weights) {
    hub::load_weights(*model_, *weights, spread);
  }
  return weights ? std::optional(weights->fingerprint()) : std::nullopt;
}

// ---- The parts of an entry point

Learner::Inputs Learner::blank_inputs(const data::Batching& shape) {
  const data::Batch blank = data::blank_batch(shape);
  return {blank.tokens, blank.labels, blank.positions};
}

// Lays the model and the batch out over the mesh.
Learner::Inputs Learner::placed(const Inputs& inputs) {
  if (mesh_.axes.empty()) return inputs;
  if (on_xla_) mark_parameters(*model_, mesh_);
  const auto marked = [&](const Tensor& x) { return x.defined() ? mark_batch(x, mesh_) : x; };
  return {marked(inputs.tokens), marked(inputs.labels), marked(inputs.positions)};
}

Tensor Learner::loss(const Inputs& inputs, Reduction reduction) {
  const auto [tokens, labels, positions] = placed(inputs);
  return model_->loss(tokens, labels, positions, reduction);
}

Tensor Learner::update(const Gradients& gradients, bool is_guarded) {
  Tensor norm = optimizer_->update(gradients);
  if (is_guarded) guard(norm);
  return norm;
}

// The guards are the only checks in a model of ours.
bool Learner::is_not_finite(const Error& error) {
  return error.code() == Error::Code::check_failed;
}

// ---- Entry points

void Learner::add_train(ExportedStep& step, const data::Batching& shape, bool is_guarded) {
  const auto train = [&](const Inputs& inputs) {
    const Tensor mean = loss(inputs, Reduction::mean);
    if (is_guarded) guard(mean);
    return Measures{mean, update(grad(mean, *model_), is_guarded)};
  };
  step.add("train", train, blank_inputs(shape));
}

void Learner::add_accumulation(ExportedStep& step, const Needs& needs) {
  std::map<std::uint64_t, Buffer> sums;
  for (const Parameter* parameter : model_->parameters()) {
    if (parameter->frozen()) continue;
    const Buffer& sum = sums[parameter->id()] = Buffer(zeros(parameter->shape()));
    detail::name_state_for(*parameter, sum, "gradient");
  }
  std::vector<Parameter*> used;
  const auto accumulate = [&](const Inputs& inputs, const Tensor& weight, const Tensor& keep) {
    Tensor part = weight * loss(inputs, Reduction::sum);
    used.clear();
    for (const auto& [parameter, gradient] : grad(part, *model_)) {
      Buffer& sum = sums.at(parameter->id());
      // Select rather than multiply by 0, which would keep the NaN of a skipped step.
      sum = where(keep, sum, 0) + gradient;
      used.push_back(parameter);
    }
    return part;
  };
  const auto apply = [&] {
    placed({});
    Gradients gradients;
    for (Parameter* parameter : used) gradients.push_back({parameter, sums.at(parameter->id())});
    return update(gradients, needs.is_guarded);
  };
  for (const data::Batching& shape : needs.train)
    step.add("accumulate", accumulate, blank_inputs(shape), scalar(1.0F), scalar(false));
  step.add("update", apply);
}

ExportedStep Learner::step_to_run(const CompileOptions& options, const Needs& needs) {
  ExportedStep step(options);
  step.add_state("", *model_);
  if (accumulates_) {
    add_accumulation(step, needs);
  } else {
    for (const data::Batching& shape : needs.train) add_train(step, shape, needs.is_guarded);
  }
  const auto evaluate = [&](const Inputs& inputs) {
    const auto [tokens, labels, positions] = placed(inputs);
    return model_->score(tokens, labels, positions);
  };
  model_->eval();
  for (const data::Batching& shape : needs.eval) step.add("eval", evaluate, blank_inputs(shape));
  model_->train();
  return step;
}

ExportedStep Learner::step_to_export(const CompileOptions& options) {
  using Named = std::map<std::string, Tensor>;
  ExportedStep step(options);
  step.add_state("", *model_);
  add_train(step, batching_, /*is_guarded=*/true);

  const auto evaluate = [&](const Inputs& inputs) {
    return Named{{"loss", loss(inputs, Reduction::mean)}};
  };
  const auto predict = [&](const Named& given) {
    return Named{{"logits", model_->forward(placed({given.at("tokens")}).tokens)}};
  };
  const Inputs blank = blank_inputs(batching_);
  model_->eval();
  step.add("eval", evaluate, blank);
  step.add("predict", predict, Named{{"tokens", blank.tokens}});
  model_->train();
  return step;
}

ExportedStep Learner::lasting_state(const CompileOptions& options) {
  ExportedStep step(options);
  step.add_state("", *model_);
  step.add_state("random", detail::generator());
  // Recording an update registers the optimizer's state with the step.
  step.add("update", [&] {
    Gradients gradients;
    for (Parameter* parameter : model_->parameters()) {
      if (!parameter->frozen()) gradients.push_back({parameter, *parameter});
    }
    return optimizer_->update(gradients);
  });
  return step;
}

}  // namespace gradatim::trainer
