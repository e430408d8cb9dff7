#include <gradatim/compile.h>

#include "autodiff/flow.h"
#include "base/error.h"
#include "base/fork.h"
#include "compile/exported/bundle.h"
#include "compile/exported/calls_seen.h"
#include "compile/report/recompilation_watch.h"
#include "compile/run/compute.h"
#include "compile/trace/replay.h"
#include "tensor/random.h"

namespace gradatim::detail {
namespace {

std::vector<GraphBreak> count_breaks(const std::vector<Trace::Break>& breaks) {
  std::vector<GraphBreak> counted;
  for (const auto& [reason, origin] : breaks) {
    auto same = std::ranges::find_if(counted, [&](const GraphBreak& other) {
      return other.reason == reason && other.file == origin.file && other.line == origin.line;
    });
    if (same == counted.end()) {
      same = counted.insert(same, {std::string(reason), std::string(origin.scope),
                                   std::string(origin.file), origin.line});
    }
    ++same->count;
  }
  return counted;
}

}  // namespace

struct StepCore::Impl {
  explicit Impl(const CompileOptions& given)
      : options(resolve(given)), record_once(given.record_once) {
    options.trace.compute = [this](const std::vector<Tensor>& xs) {
      return compute_at_break(xs, options.program);
    };
  }

  void call(Invocation& invocation, KeepCall keep, bool runs) {
    Profiler profiler(options.profile && runs);
    CallsSeen::Call seen = calls.look_at(invocation, keep);
    const RecompilationWatch::Shapes shapes = watch.look_at(invocation);
    CallsSeen::Outcome outcome =
        record_once ? replay(invocation, runs, profiler) : record(invocation, runs, profiler);
    if (runs) {
      watch.add(shapes, outcome.program);
    } else {
      watch.expect(outcome.program);
    }
    calls.add(std::move(seen), std::move(outcome));
  }

  CallsSeen::Outcome record(Invocation& invocation, bool runs, Profiler& profiler) {
    Recording recording(invocation, options.trace);
    const Tape& tape = *recording.step.tape;
    const auto modes = std::make_shared<const Modes>(std::move(recording.trace.modes));
    profiler.mark("record");
    if (!runs) {
      const ExecutablePtr program = runner.prepare(recording.step, tape.inputs(), options.program);
      release(recording, {});
      return {modes, program};
    }

    Launch launch =
        runner.bind(recording.step, tape.inputs(), options.program, std::move(profiler));
    // Or they would count as tensors that escaped.
    launch.take_inputs();
    const std::size_t count = recording.results.size();
    const auto first = tape.outputs().begin();
    const auto provenance = provenance_of({first, first + count}, recording.trace.first_node());
    release(recording, launch.results(count, provenance));
    launch.run();
    auto output = launch.output_data().begin() + count;
    for (const std::shared_ptr<Slot>& slot : recording.created)
      slot->current = make_snapshot(slot->id, type_of(slot->current), *output++);
    return {modes, launch.program()};
  }

  void release(Recording& recording, std::vector<Tensor> results) {
    recording.release(std::move(results));
    const std::scoped_lock lock(mutex);
    breaks = std::move(recording.breaks);
  }

  CallsSeen::Outcome replay(Invocation& invocation, bool runs, Profiler& profiler) {
    std::shared_ptr<const Replay> replay;
    std::vector<Tensor> arguments;
    {
      // It holds the values of the arguments' state, which must be dropped before the run.
      Leaves leaves("an argument of a record_once step", /*keyed=*/true);
      invocation.walk_arguments(leaves);
      replay = replay_for(invocation, leaves);
      if (runs) replay->check_history(leaves);
      arguments.reserve(leaves.places().size());
      for (const Tensor* x : leaves.places()) arguments.push_back(*x);
    }
    profiler.mark("record");
    if (!runs) return {replay->modes(), runner.prepare(replay->step(), arguments, options.program)};

    Launch launch = runner.bind(replay->step(), arguments, options.program, std::move(profiler));
    const auto provenance = replay->provenance(launch.take_inputs());
    const std::vector<Tensor> results = launch.results(launch.output_data().size(), provenance);
    launch.run();
    replay->set_result(invocation, results);
    return {replay->modes(), launch.program()};
  }

  std::shared_ptr<const Replay> replay_for(Invocation& invocation, const Leaves& arguments) {
    const Hash key = Replay::key(invocation, arguments);
    std::unique_lock lock(mutex);
    std::shared_ptr<const Replay> replay = replays.find(key);
    lock.unlock();
    const bool checks = !replay || options.trace.check_purity;
    const bool is_new = !replay || !replay->is_current();
    if (is_new) replay = std::make_shared<const Replay>(invocation, arguments, options.trace);
    if (checks) replay->check_against(Replay(invocation, arguments, options.trace));
    if (is_new) {
      lock.lock();
      replays.add(key, replay);
    }
    return replay;
  }

  ExecutablePtr latest() const {
    ExecutablePtr program = runner.latest();
    if (!program) fail("the step has no program yet; call it, or its prepare, first");
    return program;
  }

  StepOptions options;
  bool record_once;
  CallsSeen calls;
  RecompilationWatch watch;
  Runner runner;
  // Guards the rest. It is not held while the user's function runs.
  Mutex mutex;
  Lru<std::shared_ptr<const Replay>> replays{kMaxPrograms};
  std::vector<Trace::Break> breaks;
};

StepCore::StepCore(const CompileOptions& options) : impl_(std::make_shared<Impl>(options)) {}

void StepCore::run(Invocation& invocation, KeepCall keep) {
  // Within another step or a pure body, this one is just more of its ops.
  if (Trace::current() != nullptr || context().region != nullptr) return invocation.call();
  impl_->call(invocation, keep, /*runs=*/true);
}

void StepCore::prepare(Invocation& invocation, KeepCall keep) {
  impl_->call(invocation, keep, /*runs=*/false);
}

void StepCore::save(const std::filesystem::path& path, void* function) const {
  const auto [calls, latest] = impl_->calls.all();
  const GeneratorGuard generator(latest.generator);
  Bundle bundle(impl_->options);
  for (const CallsSeen::Call& call : calls) {
    const ModeGuard modes(*call.modes);
    bundle.add("main", *call.kept->with(function), &call.lineage);
  }
  // The file also says which parameters are frozen.
  const ModeGuard modes(*calls[latest.position].modes);
  check_repeats(latest, *calls[latest.position].kept->with(function), impl_->options.trace);
  bundle.save(path);
}

Report StepCore::report() const {
  const ExecutablePtr latest = impl_->runner.latest();
  Report report =
      latest ? impl_->runner.report_on(*latest) : Report{.threads = impl_->options.program.threads};
  const std::scoped_lock lock(impl_->mutex);
  report.breaks = count_breaks(impl_->breaks);
  return report;
}

Profile StepCore::profile() const {
  std::optional<Profile> profile = impl_->runner.profile();
  if (!profile) fail("the step has no profile; compile it with .profile = true, and call it");
  return *std::move(profile);
}

std::string StepCore::ir(std::string_view stage) const { return impl_->latest()->ir(stage); }

std::vector<Tradeoff> StepCore::tradeoffs() const { return impl_->latest()->tradeoffs(); }

}  // namespace gradatim::detail
