#include "compile/run/runner.h"

#include "base/error.h"
#include "compile/run/placement.h"
#include "compile/run/shards.h"
#include "ir/difference.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kReportedRecompilations = 8;

// The rest of the options is the same in all calls of one runner.
Hash program_key(const StepGraph& step, const ProgramOptions& options) {
  Hasher hasher;
  hasher.add(step.key);
  hasher.add(options.device.kind());
  hasher.add(options.device.index());
  hasher.add(options.threads);
  hasher.add(options.check_nan);
  hasher.add(options.precision);
  hasher.add(options.idle_bytes);
  for (const auto& [is_state, is_sharded] : options.shardings) {
    hasher.add(is_state);
    hasher.add(is_sharded);
  }
  hasher.add(options.resident);
  hasher.add(options.resident_outputs);
  hasher.add(options.alignments);
  hasher.add(options.tf32.products);
  hasher.add(options.tf32.convolutions);
  return hasher.finish();
}

// Whether the program depends on where its inputs lie.
bool depends_on_placement(const ProgramOptions& options) {
  return options.device != Device::cpu() || options.communicator;
}

const Storage& fit(std::unique_ptr<Storage>& workspace, const Executable& program) {
  if (workspace && !can_reuse(*workspace, program)) workspace.reset();
  if (!workspace)
    workspace = std::make_unique<Storage>(program.workspace_bytes(), program.memory());
  return *workspace;
}

}  // namespace

bool can_reuse(const Storage& workspace, const Executable& program) {
  const std::int64_t budget = program.options().memory_budget;
  const auto spare = static_cast<std::int64_t>(workspace.size()) -
                     static_cast<std::int64_t>(program.workspace_bytes());
  return workspace.memory() == program.memory() && spare >= 0 &&
         (budget == 0 || program.report().peak_bytes() + spare <= budget);
}

// ---- Finding a program

Runner::Runner(Workspace workspace, std::size_t max_programs)
    : policy_(workspace), max_programs_(max_programs), programs_(max_programs) {}

ExecutablePtr Runner::select(Lock& lock, const StepGraph& step, std::span<const Tensor> inputs,
                             const ProgramOptions& options, Profiler& profiler) {
  if (!depends_on_placement(options)) return find_or_compile(lock, step, options, profiler);
  ProgramOptions own = options;
  if (options.device != Device::cpu()) own.resident = choose_resident(step, inputs, options.device);
  if (options.communicator) {
    for (const Tensor& x : inputs) own.shardings.push_back(sharding_of(x, options));
  }
  return find_or_compile(lock, step, own, profiler);
}

ExecutablePtr Runner::find_or_compile(Lock& lock, const StepGraph& step,
                                      const ProgramOptions& options, Profiler& profiler) {
  const Hash key = program_key(step, options);
  ExecutablePtr program = programs_.find(key);
  if (!program) {
    // Callers that do not take turns need not wait for one another's compilations either.
    if (policy_ != Workspace::own) lock.unlock();
    program = std::make_shared<Executable>(step.build(), options);
    if (policy_ != Workspace::own) lock.lock();
    programs_.add(key, program);
    note_compilation(*program);
    profiler.mark("compile");
  }
  latest_ = program;
  // Before any input or output is allocated, so that the budget holds throughout.
  if (workspace_ && !can_reuse(*workspace_, *program)) workspace_.reset();
  return program;
}

void Runner::note_compilation(const Executable& program) {
  ++compilations_;
  // Only the programs of a step are versions of one graph.
  if (!latest_ || policy_ != Workspace::own) return;
  if (recompilations_.size() == kReportedRecompilations)
    recompilations_.erase(recompilations_.begin());
  recompilations_.push_back(ir::first_difference(latest_->recorded(), program.recorded()));
}

ExecutablePtr Runner::prepare(const StepGraph& step, std::span<const Tensor> arguments,
                              const ProgramOptions& options) {
  if (!depends_on_placement(options)) return prepare(step, options);
  Lock lock(mutex_);
  Profiler off(false);
  return select(lock, step, step.inputs_for(arguments), options, off);
}

ExecutablePtr Runner::prepare(const StepGraph& step, const ProgramOptions& options) {
  Lock lock(mutex_);
  Profiler off(false);
  return find_or_compile(lock, step, options, off);
}

void Runner::clear() {
  const Lock lock(mutex_);
  programs_ = Lru<ExecutablePtr>(max_programs_);
  latest_ = profiled_ = nullptr;
  workspace_.reset();
  compilations_ = 0;
  recompilations_.clear();
}

// ---- Running

Launch Runner::bind(const StepGraph& step, std::span<const Tensor> arguments,
                    const ProgramOptions& options, Profiler profiler,
                    std::vector<StoragePtr> destinations) {
  if (options.device.is_for_planning()) {
    throw Error(
        "a step for Device::cuda_for_planning() can be prepared, but cannot run; use "
        "Device::cuda()",
        Error::Code::device_unavailable);
  }
  Launch launch(*this, step, std::move(profiler));
  launch.tensors_ = step.inputs_for(arguments);
  launch.program_ = select(launch.lock_, step, launch.tensors_, options, launch.profiler_);
  if (policy_ != Workspace::own) launch.lock_.unlock();
  launch.inputs_ = place_inputs(launch.tensors_, *launch.program_);
  launch.outputs_ =
      destinations.empty() ? launch.program_->allocate_outputs() : std::move(destinations);
  return launch;
}

void Runner::run_in_place(const StepGraph& step, std::vector<StoragePtr> inputs,
                          std::vector<StoragePtr> outputs, const ProgramOptions& options,
                          Profiler profiler, std::optional<Lent> lent) {
  Launch launch(*this, step, std::move(profiler));
  launch.program_ = find_or_compile(launch.lock_, step, options, launch.profiler_);
  if (policy_ != Workspace::own) launch.lock_.unlock();
  launch.inputs_ = std::move(inputs);
  launch.outputs_ = std::move(outputs);
  if (!lent) return launch.execute();
  backends::run_on_stream(options.device, lent->stream, [&] { launch.execute(*lent->workspace); });
  launch.keep_profile();
}

Launch::Launch(Runner& runner, const StepGraph& step, Profiler profiler)
    : runner_(runner), lock_(runner.mutex_), step_(step), profiler_(std::move(profiler)) {}

std::vector<Tensor> Launch::results(std::size_t count,
                                    const std::shared_ptr<const Provenance>& provenance) const {
  const ir::Graph& graph = program_->recorded();
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    tensors.push_back(make_leaf(graph.type(graph.outputs()[i]), outputs_[i]));
    node_of(tensors.back()).provenance = provenance;
  }
  return tensors;
}

void Launch::run() {
  tensors_.clear();
  DeviceMemory* memory = program_->memory();
  for (const auto& [slot, input] : step_.stores) make_writable(*slot, inputs_[input], memory);
  execute();
  const ProgramOptions& options = program_->options();
  for (const auto& [slot, input] : step_.stores) {
    slot->current = options.communicator && options.shardings[input].is_sharded
                        ? sharded_snapshot(*slot, {options.communicator, inputs_[input]})
                        : make_snapshot(slot->id, type_of(slot->current), inputs_[input]);
  }
}

void Launch::execute() {
  static thread_local std::unique_ptr<Storage> of_thread;
  std::unique_ptr<Storage> of_run;
  std::unique_ptr<Storage>* workspace = &runner_.workspace_;
  if (runner_.policy_ == Runner::Workspace::per_thread) workspace = &of_thread;
  if (runner_.policy_ == Runner::Workspace::per_run) workspace = &of_run;
  execute(fit(*workspace, *program_));
  keep_profile();
}

void Launch::execute(const Storage& workspace) {
  program_->run(inputs_, outputs_, workspace, profiler_.times_for(*program_));
}

void Launch::keep_profile() {
  if (!profiler_.is_on()) return;
  if (!lock_.owns_lock()) lock_.lock();
  runner_.profiler_ = std::move(profiler_);
  runner_.profiled_ = program_;
}

// ---- Reports

ExecutablePtr Runner::latest() const {
  const Lock lock(mutex_);
  return latest_;
}

Report Runner::report_on(const Executable& program) const {
  Report report = program.report();
  const Lock lock(mutex_);
  report.compilations = compilations_;
  report.recompilations = recompilations_;
  return report;
}

std::optional<Profile> Runner::profile() const {
  const Lock lock(mutex_);
  if (!profiled_) return std::nullopt;
  return profiler_.profile(*profiled_);
}

}  // namespace gradatim::detail
