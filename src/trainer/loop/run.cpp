#include "trainer/loop/run.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "base/units.h"
#include "trainer/loop/gpu_memory.h"
#include "trainer/loop/lora.h"
#include "trainer/loop/schedule.h"

namespace gradatim::trainer {
namespace {

namespace fs = std::filesystem;

// Calls `read` on the latest checkpoint. If that fails, the error suggests the one before.
auto from_latest(const RunFolder& folder, const auto& read) {
  const std::vector<std::int64_t> steps = folder.checkpoints();
  try {
    return read(folder.checkpoint(steps.back()));
  } catch (const Error& error) {
    if (steps.size() == 1) throw;
    fail("{}. To resume from step {} instead, move {} away", error.what(), steps[steps.size() - 2],
         folder.checkpoint(steps.back()).string());
  }
}

RunState starting_state(const RunFolder& folder) {
  return folder.checkpoints().empty() ? RunState() : from_latest(folder, read_run_state);
}

// The state that says how the data was read. A run that has finished may have no checkpoint.
RunState data_state(const RunFolder& folder, const RunState& starting) {
  return exists(folder.model()) ? read_final_state(folder.final_state()) : starting;
}

bool is_out_of_patience(const Settings& settings, const RunState& state) {
  return settings.train.patience && state.evaluations.since_best >= *settings.train.patience;
}

// Throws, with the remedy, if the GPU cannot be used.
std::optional<DeviceInfo> gpu_of(const Settings& settings, const Job& job) {
  if (!settings.device.is_gpu()) return std::nullopt;
  return device_info(job.own_device(settings.device.native));
}

std::int64_t last_step(const Settings& settings, const RunState& state, const data::Dataset& data) {
  if (settings.train.steps) return *settings.train.steps;
  const std::int64_t sequences = data.batching().sequences * settings.train.accumulate;
  const auto [epoch, sequence] = state.position;
  const std::int64_t per_epoch = ceil_div(data.sequences(), sequences);
  // Counted at this batch size, which a resumed run may have changed.
  const std::int64_t done =
      (epoch + 1) * per_epoch - ceil_div(data.sequences() - sequence, sequences);
  const std::int64_t all =
      std::llround(std::ceil(settings.train.epochs * static_cast<double>(per_epoch)));
  return state.step + std::max<std::int64_t>(all - done, 0);
}

// Warns at the start if the disk may fill up before the run ends.
void check_disk(Run& run, const Note& note) {
  const Settings& settings = run.settings;
  std::int64_t bytes = 0;
  for (const Parameter* parameter : run.learner.model().parameters())
    bytes += parameter->frozen() ? 0 : parameter->value().numel() * std::int64_t{sizeof(float)};
  // A checkpoint has two moments for each weight, and the oldest is removed only after the next is
  // written. So is the best model.
  const std::int64_t copies =
      settings.train.save_every == 0 ? 1 : 3 * (settings.train.keep_checkpoints + 1);
  bytes *= copies + (run.keeps_best() ? 2 : 0);
  std::error_code unknown;
  const std::uintmax_t free = fs::space(settings.output, unknown).available;
  if (std::cmp_less(free, bytes)) {
    note(fmt::format("Warning: the disk of {} has {} free, and the run may need {}",
                     settings.output.string(), in_units(static_cast<std::int64_t>(free)),
                     in_units(bytes)));
  }
}

}  // namespace

Settings checked_settings(Settings settings, const Job& job) {
  if (settings.cluster.ranks.value_or(job.size()) != job.size()) {
    fail(
        "cluster.ranks is {0}, but the launcher has started {1}; give it `-n {0}`, or leave the "
        "key out",
        *settings.cluster.ranks, job.size());
  }
  if (!settings.device.is_xla) return settings;
  for (const auto& [key, is_set] :
       {std::pair{"train.memory_budget", settings.train.memory_budget.has_value()},
        {"train.threads", settings.train.threads.has_value()},
        {"train.check_nan", settings.train.check_nan},
        {"profile", settings.profile}}) {
    if (is_set)
      fail("{} is for device=cpu or cuda, since XLA plans and runs its own steps; leave it out",
           key);
  }
  check_for_jax();
  return settings;
}

Run::Run(const Settings& given, const Job& job, const RunFolder& folder, const Note& note)
    : settings(checked_settings(given, job)),
      gpu(gpu_of(settings, job)),
      state(starting_state(folder)),
      source(settings.model.name.string(),
             state.step > 0 ? hub::UnknownKeys::ignore : hub::UnknownKeys::refuse),
      files(settings, source, data_state(folder, state)),
      learner(files.with_length(settings), source, job),
      data(files.read_train(learner)),
      steps(last_step(settings, state, data)) {
  std::optional<RunState> finished;
  if (exists(folder.model())) finished = read_final_state(folder.final_state());
  const bool stays_finished = finished && (last_step(settings, *finished, data) <= finished->step ||
                                           is_out_of_patience(settings, *finished));
  if (stays_finished) {
    state = *finished;
    steps = last_step(settings, state, data);
  } else if (finished && state.step == 0) {
    fail(
        "{} has no checkpoint to go on from; start a new run with model.name={} and another output",
        folder.path().string(), folder.model().string());
  }
  if (state.step > steps) {
    fail("the run in {} is at step {}, past its end at {}; raise train.steps or train.epochs",
         folder.path().string(), state.step, steps);
  }
  if (warmup_steps(settings.optimizer, steps) >= steps)
    note(fmt::format("The run ends before its warm-up does, at step {}", steps));
  for (const std::string& text : files.notes()) note(text);
  note("Data: " + describe(data.summary()));
  if ((settings.data.prompt || settings.data.completion) &&
      data.prompting().format == hub::PromptFormat::plain)
    note("The named columns are joined as they are, with no chat template and nothing between");
  read_held_out_data(note);
  // So that the saved model is prompted, and stops, as it was trained.
  const bool saves_adapter = learner.lora() && !settings.lora.merge;
  companions = hub::trained_companions(source, data.prompting(), saves_adapter);

  const RunState saved = state;
  learner.adopt_stored_dtypes(source);
  // First, so that a step that cannot fit is refused before any weights are fetched.
  prepare(job, note);
  describe_run(job);
  const std::vector<std::string> changed =
      state.step > 0 ? changes(saved, state) : std::vector<std::string>();
  if (stays_finished) {
    step.reset();
    if (changed.empty()) return;
    fail(
        "the run in {} has finished, with other settings: {}. For a new run, set output to another "
        "folder",
        folder.path().string(), fmt::join(changed, "; "));
  }
  if (gpu) check_free_gpu_memory(job.own_device(settings.device.native), *step);
  check_disk(*this, note);
  load(job, folder, note);
  for (const std::string& change : changed) note("Changed since the checkpoint: " + change);

  job.together("making room for a model", [&] {
    if (!finished || !job.is_first()) return;
    note(fmt::format("Moved the model of step {} to {}", finished->step,
                     folder.set_model_aside(finished->step).string()));
  });
}

bool Run::is_over() const { return state.step == steps || is_out_of_patience(settings, state); }

void Run::read_held_out_data(const Note& note) {
  if (files.has_eval()) {
    eval_data.emplace(files.read_eval(learner));
    note("Evaluation data: " + describe(eval_data->summary()));
  } else if (settings.train.patience) {
    fail("train.patience needs held-out data; add data.eval=FILE or data.eval_fraction=0.05");
  }
  const std::string hash = eval_data ? eval_data->hash().hex() : "";
  if (hash == state.evaluations.data_hash) return;
  if (eval_data && state.evaluations.best)
    note("The held-out data has changed, so the search for the best step starts again");
  state.evaluations = {.data_hash = hash};
}

// Takes from the checkpoint what the bits of a result depend on, unless the command sets it.
void Run::inherit_settings(const Job& job, const Note& note) {
  const SavedChoices saved = saved_choices(state);
  if (!settings.train.precision) {
    settings.train.precision = saved.precision;
    if (settings.device.is_gpu() || saved.precision != default_precision(settings.device))
      note(
          fmt::format("Keeping the checkpoint's precision, {}", to_string(precision_of(settings))));
  }
  // A budget for the host means nothing on a card, nor the reverse.
  const bool is_same_kind = (saved.device.is_cpu() && settings.device.is_cpu()) ||
                            (saved.device.is_gpu() && settings.device.is_gpu());
  if (!is_same_kind || state.ranks != job.size()) return;
  if (!settings.train.threads && state.threads > 0) settings.train.threads = state.threads;
  if (!settings.train.memory_budget && state.memory_budget > 0)
    settings.train.memory_budget = {state.memory_budget};
}

// The total and not the free memory of a card, so that the plan does not depend on other processes.
std::int64_t Run::total_memory(const Job& job) const {
  return gpu ? job.least(gpu->total_bytes) : job.memory();
}

void Run::prepare(const Job& job, const Note& note) {
  if (state.step > 0) inherit_settings(job, note);
  if (!settings.train.precision) {
    settings.train.precision = default_precision(settings.device);
    if (gpu) note("Training in bf16, the default on a GPU; train.precision=f32 is the alternative");
  }
  Learner::Needs needs{.train = data.shapes(), .is_guarded = settings.train.max_skips != 0};
  if (eval_data) needs.eval = eval_data->shapes();
  step = std::make_unique<TrainingStep>(settings, learner, job, needs,
                                        data.bytes() + (eval_data ? eval_data->bytes() : 0));
  if (settings.device.is_xla) return;

  if (const std::optional<std::int64_t> budget = step->prepare(total_memory(job))) {
    settings.train.memory_budget = {*budget};
    note(fmt::format("The fastest plan does not fit {} memory; using train.memory_budget={}MiB",
                     gpu ? "the card's" : "this machine's", *budget / 1_MiB));
  }
  if (settings.train.precision == Precision::bf16 && !step->report().has_native_bf16)
    note("This CPU has no bf16 instructions, so train.precision=bf16 saves memory but no time");
  if (needs.is_guarded && !step->is_guarded())
    note("The budget has no room to skip a step that is not finite; one will stop the run");
  if (!gpu) settings.train.threads = step->report().threads;
}

// Resolves the remaining defaults, and records the settings and hashes in the state.
void Run::describe_run(const Job& job) {
  constexpr std::int64_t kDefaultMaxSkips = 5;
  settings.train.max_skips =
      step->is_guarded() ? settings.train.max_skips.value_or(kDefaultMaxSkips) : 0;
  settings.train.steps = steps;
  settings.data.length = data.batching().length;
  settings.cluster.ranks = job.size();
  if (const std::optional<nn::LoraOptions>& lora = learner.lora())
    settings.lora = {lora->rank, lora->alpha, lora->targets, settings.lora.merge};

  state.data_hash = data.hash().hex();
  state.model_hash = hash_bytes(companions.at("config.json")).hex();
  state.ranks = job.size();
  state.threads = gpu ? 0 : settings.train.threads.value_or(0);
  state.memory_budget = settings.train.memory_budget.value_or(Bytes()).count;
  state.settings = training_keys(settings);
  for (auto& [key, value] : state.settings) {
    if (key == "train.save_every" && !settings.train.save_every) value = "15 minutes";
    if (key == "train.eval_every" && !settings.train.eval_every) value = "each epoch";
  }
  state.settings.emplace_back(kDataRulesSetting, fmt::to_string(fmt::underlying(files.rules())));
  state.settings.emplace_back("Gradatim's version", version());
  if (settings.device.is_cpu())
    state.settings.emplace_back("the vector target", step->report().target);
  if (gpu) state.settings.emplace_back("the GPU", gpu->name);
}

void Run::load(const Job& job, const RunFolder& folder, const Note& note) {
  bool is_random = false;
  // A checkpoint has every weight that is trained.
  if (state.step == 0 || learner.lora()) {
    const std::optional<hub::Fingerprint> weights = learner.load_weights(source, job, [&] {
      if (!settings.device.is_xla) step->prepare(total_memory(job));
    });
    adopt_weights(state, weights, source.base().name());
    is_random = !weights;
  }
  note(fmt::format("Model: {}, {} parameters{}", source.base().name(), learner.parameter_count(),
                   is_random ? ", from random weights since the folder has none" : ""));
  if (const std::optional<nn::LoraOptions>& lora = learner.lora())
    note(describe_adapters(learner.model(), *lora));
  if (state.step > 0) {
    from_latest(folder, [&](const fs::path& checkpoint) {
      learner.lasting_state(job.options()).load_checkpoint(checkpoint);
    });
    note(fmt::format("Resuming after step {} of {}", state.step, steps));
  } else if (settings.train.resume) {
    note(fmt::format("{} has no checkpoint yet, so the run starts at step 1",
                     folder.path().string()));
  } else if (exists(folder.metrics())) {
    note(fmt::format("Replacing {}, of a run that saved no model", folder.metrics().string()));
  }

  if (settings.device.is_xla) {
    step->move_to_xla(folder.path());
    note("Compiled with XLA, for " + step->xla_devices());
    return;
  }
  const double seconds = step->report().compile_seconds;
  os::trim_heap();
  const std::string place =
      !gpu             ? fmt::format("{} threads", step->report().threads)
      : job.size() > 1 ? fmt::format("a GPU ({})", gpu->name)
                       : fmt::format("{} ({})", to_string(settings.device.native), gpu->name);
  note(fmt::format("Compiled in {:.1f} s; training needs {} MiB, on {}{}", seconds,
                   ceil_div(step->process_bytes(), 1_MiB), place,
                   job.size() > 1 ? fmt::format(", for each of {} ranks", job.size()) : ""));
}

}  // namespace gradatim::trainer
