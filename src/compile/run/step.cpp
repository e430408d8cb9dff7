#include <gradatim/compile.h>

#include "autodiff/flow.h"
#include "base/error.h"
#include "compile/exported/bundle.h"
#include "compile/run/calls_seen.h"
#include "compile/run/parts.h"
#include "compile/run/replay.h"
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
      : options(resolve(given)), record_once(given.record_once) {}

  void call(Invocation& invocation, KeepCall keep, bool runs) {
    Profiler profiler(options.profile && runs);
    CallsSeen::Call seen = calls.look_at(invocation, keep);
    record_once ? replay(invocation, runs, profiler) : record(invocation, runs, profiler);
    calls.add(std::move(seen));
  }

  void record(Invocation& invocation, bool runs, Profiler& profiler) {
    Recording recording(invocation, options);
    const Hash key = recording.tape->hash();
    profiler.mark("record");
    const std::scoped_lock lock(mutex);
    const Executable& program = programs.select(
        key, [&] { return recording.tape->graph(); },
        taking(recording.tape->inputs(), options.compile), profiler);
    if (!runs) {
      recording.release();
      breaks = std::move(recording.breaks);
      return;
    }

    Launch launch(program, recording.tape->inputs(), options.compile.threads);
    const std::size_t count = recording.results.size();
    const auto first = recording.tape->outputs().begin();
    auto provenance = provenance_of({first, first + count}, recording.first_node);
    recording.release(launch.results(program, count, provenance));
    breaks = std::move(recording.breaks);
    launch.run(program, recording.stores, programs.workspace(), profiler.times_for(program));
    for (std::size_t i = 0; i < recording.created.size(); ++i) {
      commit(*recording.created[i], launch.outputs[count + i]);
    }
    profiler.finish(program, profile);
  }

  void replay(Invocation& invocation, bool runs, Profiler& profiler) {
    Leaves arguments("an argument of a record_once step", /*keyed=*/true);
    invocation.walk_arguments(arguments);
    const std::shared_ptr<const Replay> replay = replay_for(invocation, arguments);
    profiler.mark("record");
    const std::scoped_lock lock(mutex);
    const ProgramOptions& own = options.compile;
    const Executable& program = programs.select(
        replay->hash(), [&] { return replay->graph(); },
        own.communicator ? taking(replay->inputs_for(arguments), own) : own, profiler);
    if (!runs) return;
    replay->run(program, invocation, std::move(arguments), programs.workspace(),
                profiler.times_for(program));
    profiler.finish(program, profile);
  }

  std::shared_ptr<const Replay> replay_for(Invocation& invocation, const Leaves& arguments) {
    const Hash key = Replay::key(invocation, arguments);
    std::unique_lock lock(mutex);
    std::shared_ptr<const Replay> replay = replays.find(key);
    lock.unlock();
    const bool checks = !replay || options.check_purity;
    const bool is_new = !replay || !replay->is_current();
    if (is_new) replay = std::make_shared<const Replay>(invocation, arguments, options);
    if (checks) replay->check_against(Replay(invocation, arguments, options));
    if (is_new) {
      lock.lock();
      replays.add(key, replay);
    }
    return replay;
  }

  ExecutablePtr latest() {
    const std::scoped_lock lock(mutex);
    if (!programs.latest()) fail("the step has no program yet; call it, or its prepare, first");
    return programs.latest();
  }

  Trace::Options options;
  bool record_once;
  CallsSeen calls;
  // Guards the rest. It is not held while the user's function runs.
  std::mutex mutex;
  Programs programs;
  Lru<std::shared_ptr<const Replay>> replays{kMaxPrograms};
  std::vector<Trace::Break> breaks;
  std::optional<Profile> profile;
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
  const std::vector<CallsSeen::Call> calls = impl_->calls.all();
  const GeneratorGuard guard(impl_->calls.latest_generator());
  Bundle bundle(impl_->options);
  for (const CallsSeen::Call& call : calls)
    bundle.add("main", *call.kept->with(function), &call.lineage);
  bundle.save(path);
}

Report StepCore::report() const {
  const std::scoped_lock lock(impl_->mutex);
  const ExecutablePtr& latest = impl_->programs.latest();
  Report report = latest ? latest->report() : Report{.threads = impl_->options.compile.threads};
  impl_->programs.add_to(report);
  report.breaks = count_breaks(impl_->breaks);
  return report;
}

Profile StepCore::profile() const {
  const std::scoped_lock lock(impl_->mutex);
  if (!impl_->profile)
    fail("the step has no profile; compile it with .profile = true, and call it");
  return *impl_->profile;
}

std::string StepCore::ir(std::string_view stage) const { return impl_->latest()->ir(stage); }

std::vector<Tradeoff> StepCore::tradeoffs() const { return impl_->latest()->tradeoffs(); }

}  // namespace gradatim::detail
