#include "trainer/loop/training_step.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "base/threads.h"
#include "base/units.h"
#include "trainer/loop/gpu_memory.h"
#include "trainer/loop/lora.h"

namespace gradatim::trainer {
namespace {

// The program's code, LLVM, oneDNN's kernels and the heap; and what each weight tensor adds to the
// graphs. These are constants rather than measurements, so that equal settings get the same plan.
constexpr std::int64_t kBaseOverhead = 128_MiB;
constexpr std::int64_t kOverheadPerParameter = 48_KiB;
// MPI's code, and its buffers for the ranks on the same host.
constexpr std::int64_t kMpiOverhead = 32_MiB;
// NaN checks multiply the number of ops by about this.
constexpr std::int64_t kGrowthWithNanChecks = 4;
// While it compiles, the planner holds several versions of a graph, and each thread has its own
// LLVM state. None of the step's memory is in use yet, nor this much of the base overhead.
constexpr std::int64_t kCompilingPerParameter = 256_KiB;
constexpr std::int64_t kCompilingPerThread = 1_MiB;
constexpr std::int64_t kUnusedWhileCompiling = 32_MiB;
// A scan multiplies the versions by about this.
constexpr std::int64_t kGrowthWithScans = 2;
// The tokens, labels and positions of the micro-batches that are read ahead.
constexpr std::int64_t kBytesPerWaitingToken = 3 * sizeof(std::int64_t);

std::int64_t host_overhead(const Settings& settings, Learner& learner,
                           const Learner::Needs& needs) {
  // A graph with no gradients counts as half.
  const std::int64_t halves = 2 * std::ssize(needs.train) + std::ssize(needs.eval);
  const std::int64_t for_graphs =
      kOverheadPerParameter * std::ssize(learner.model().parameters()) * halves / 2;
  const std::int64_t waiting =
      (settings.train.accumulate - 1) * learner.batching().sequences * learner.batching().length;
  return kBaseOverhead + for_graphs * (settings.train.check_nan ? kGrowthWithNanChecks : 1) +
         waiting * kBytesPerWaitingToken;
}

// What compiling may take beside that overhead.
std::int64_t compiling_allowance(const Settings& settings, Learner& learner) {
  const std::int64_t growth = (settings.train.check_nan ? kGrowthWithNanChecks : 1) *
                              (settings.model.scan_layers ? kGrowthWithScans : 1);
  return kCompilingPerParameter * std::ssize(learner.model().parameters()) * growth +
         kCompilingPerThread * settings.train.threads.value_or(default_threads()) -
         kUnusedWhileCompiling;
}

std::vector<Tensor> arguments_of(const data::Batch& batch) {
  std::vector<Tensor> arguments = {batch.tokens, batch.labels};
  if (batch.positions.defined()) arguments.push_back(batch.positions);
  return arguments;
}

}  // namespace

bool TrainingStep::Result::is_finite() const {
  return std::isfinite(loss) && std::isfinite(grad_norm);
}

TrainingStep::TrainingStep(const Settings& settings, Learner& learner, const Job& job,
                           Learner::Needs needs, std::int64_t data_bytes)
    : settings_(settings),
      learner_(learner),
      needs_(std::move(needs)),
      options_(job.options()),
      overhead_bytes_(settings.device.is_gpu()
                          ? kGpuContextAllowance + kGpuRunAllowance
                          : host_overhead(settings, learner, needs_) + data_bytes) {
  if (settings.device.is_gpu()) {
    if (job.size() > 1) overhead_bytes_ += kNcclAllowance;
  } else if (options_.sharding != Sharding::none) {
    overhead_bytes_ += kMpiOverhead;
  }
  options_.threads = static_cast<int>(settings.train.threads.value_or(0));
  options_.check_nan = settings.train.check_nan;
  options_.precision = precision_of(settings);
  options_.device = settings.device.native;
  // The report page shows a profile. On the CPU that costs a look at the clock for each command; on
  // a GPU it puts an event between commands, so there it is only on request.
  options_.profile = settings.profile || !settings.device.is_gpu();
}

// ---- Compiling

std::int64_t TrainingStep::budget_for(std::int64_t peak_bytes) const {
  if (settings_.device.is_gpu()) return overhead_bytes_ + peak_bytes;
  return overhead_bytes_ +
         std::max({peak_bytes, compiling_allowance(settings_, learner_), saving_bytes()});
}

std::int64_t TrainingStep::room_beside_state() const {
  const std::int64_t compiling =
      settings_.device.is_gpu()
          ? 0
          : std::max<std::int64_t>(compiling_allowance(settings_, learner_), 0);
  return limit_bytes_ - overhead_bytes_ - report_.input_bytes - compiling;
}

// What saving the model takes once the step's memory is free. Only merging can need more than that.
std::int64_t TrainingStep::saving_bytes() const {
  if (!settings_.lora.merge || settings_.device.is_gpu()) return 0;
  return merging_bytes(learner_.model(),
                       options_.sharding == Sharding::zero3 ? options_.ranks->size() : 1);
}

// If the budget is too small, returns the least one that works.
std::optional<std::int64_t> TrainingStep::compile(std::int64_t memory_budget) {
  options_.memory_budget = memory_budget;
  step_ = learner_.step_to_run(options_, needs_);
  std::optional<std::int64_t> least;
  peak_bytes_ = saving_bytes();
  if (memory_budget > 0 && peak_bytes_ > memory_budget) least = peak_bytes_;
  sent_bytes_ = 0;
  predicted_seconds_ = 0;
  for (std::size_t graph = 0; graph < step_.signatures().size(); ++graph) {
    try {
      const Report report = step_.prepare(graph);
      if (graph == 0) report_ = report;
      peak_bytes_ = std::max(peak_bytes_, report.peak_bytes());
      if (graph > 0 && step_.signatures()[graph].entry != "update") continue;
      const std::int64_t runs = graph == 0 ? settings_.train.accumulate : 1;
      sent_bytes_ += runs * report.sent_bytes;
      predicted_seconds_ += static_cast<double>(runs) * report.predicted_seconds;
    } catch (const BudgetError& error) {
      least = std::max(least.value_or(0), error.least_budget());
    }
  }
  return least;
}

void TrainingStep::prepare_within(std::int64_t process_bytes, std::string_view limit) {
  const std::int64_t budget = std::max<std::int64_t>(process_bytes - overhead_bytes_, 1);
  std::optional<std::int64_t> least = compile(budget);
  // Skipping a step needs all gradients at once. Without clipping, nothing else does, so giving it
  // up may make the step fit.
  if (least > saving_bytes() && settings_.optimizer.clip == 0 && !settings_.train.max_skips) {
    needs_.is_guarded = false;
    least = compile(budget);
  }
  const std::int64_t so_far = settings_.device.is_gpu() ? 0 : os::peak_resident_bytes();
  if (!least && so_far <= process_bytes) return;

  const std::int64_t to_train = least ? *least + overhead_bytes_ : 0;
  // A refused run has not compiled as far as the next one will, so its own peak cannot stand for
  // that one's. It does cover tokenizing, which only a measurement can, to within a little.
  const std::int64_t to_prepare = std::max(budget_for(0), so_far + so_far / 8);
  const bool is_for_step = to_train >= to_prepare;
  const char* cause = !is_for_step ? "Tokenizing the text and compiling may take that much"
                      : least == saving_bytes()
                          ? "Saving the merged model takes that much; lora.merge=false needs less"
                          : "A lower train.batch or data.length needs less";
  const std::string message = fmt::format(
      "{} does not fit {} ({}): {} that works is train.memory_budget={}MiB. {}", activity(), limit,
      in_units(process_bytes), is_for_step ? "the least" : "a budget",
      ceil_div(std::max(to_train, to_prepare), 1_MiB), cause);
  const std::int64_t frozen_bytes =
      learner_.parameter_count() *
      static_cast<std::int64_t>(size_of(learner_.config().stored_dtype));
  // At most, LoRA saves the weights, their gradients and AdamW's two moments.
  const std::int64_t saving = 4 * std::int64_t{sizeof(float)} * learner_.parameter_count();
  if (!learner_.lora() && !needs_.train.empty() && is_for_step &&
      frozen_bytes + std::max<std::int64_t>(least.value_or(0) - saving, 0) < budget)
    throw NeedsLora(message);
  throw Error(message);
}

std::optional<std::int64_t> TrainingStep::prepare(std::int64_t total_bytes) {
  std::optional<std::int64_t> chosen;
  if (settings_.train.memory_budget) {
    limit_bytes_ = settings_.train.memory_budget->count;
    prepare_within(limit_bytes_, "its budget");
  } else {
    compile(0);
    // A tenth is left for the system.
    limit_bytes_ = total_bytes / 10 * 9 / 1_MiB * 1_MiB;
    if (process_bytes() > limit_bytes_) {
      prepare_within(chosen.emplace(limit_bytes_), settings_.device.is_gpu()
                                                       ? "nine tenths of the card's memory"
                                                       : "nine tenths of this machine's memory");
    }
  }
  os::trim_heap();
  return chosen;
}

void TrainingStep::move_to_xla(const std::filesystem::path& folder) {
  step_ = learner_.step_to_run({.precision = options_.precision}, needs_);
  xla_ = std::make_unique<XlaRunner>(step_, folder);
}

void TrainingStep::fetch_state() {
  if (xla_) xla_->fetch_state();
}

std::string TrainingStep::ir(std::string_view stage) {
  if (stage != "stablehlo") return step_.ir(stage);
  return learner_
      .step_to_export({.memory_budget = options_.memory_budget, .precision = options_.precision})
      .ir(stage);
}

// ---- Running

std::vector<Tensor> TrainingStep::call(std::string_view entry,
                                       const std::vector<Tensor>& arguments) {
  if (xla_) return xla_->run(entry, arguments);
  std::vector<Tensor> results = step_.run(entry, arguments);
  if (options_.profile && entry == step_.signatures().front().entry) profile_ = step_.profile();
  return results;
}

TrainingStep::Result TrainingStep::run_whole(const data::Batch& batch) {
  const std::vector<Tensor> results = call("train", arguments_of(batch));
  return {results[0].item<double>(), results[1].item<double>()};
}

TrainingStep::Result TrainingStep::run_in_parts(std::span<const data::Batch> batches) {
  std::int64_t targets = 0;
  for (const data::Batch& batch : batches) targets += batch.target_count;
  double loss = 0;
  for (const data::Batch& batch : batches) {
    std::vector<Tensor> arguments = arguments_of(batch);
    arguments.push_back(scalar(1 / static_cast<float>(targets)));
    arguments.push_back(scalar(&batch != batches.data()));
    loss += call("accumulate", arguments)[0].item<double>();
  }
  if (!std::isfinite(loss)) return {loss, NAN};
  return {loss, call("update", {})[0].item<double>()};
}

TrainingStep::Result TrainingStep::run(std::span<const data::Batch> batches, double lr) {
  constexpr std::string_view kRate = "optimizer.lr";
  xla_ ? xla_->write_state(kRate, scalar(lr)) : step_.write_state(kRate, scalar(lr));
  try {
    return settings_.train.accumulate > 1 ? run_in_parts(batches) : run_whole(batches.front());
  } catch (const Error& error) {
    if (!Learner::is_not_finite(error)) throw;
    return {NAN, NAN};
  }
}

Score TrainingStep::evaluate(const data::Batch& batch) {
  const std::vector<Tensor> sums = call("eval", arguments_of(batch));
  return {sums[0], sums[1]};
}

}  // namespace gradatim::trainer
