#include <gradatim/compile.h>

#include "autodiff/flow.h"
#include "base/error.h"
#include "base/lru.h"
#include "compile/profiler.h"
#include "compile/replay.h"
#include "ir/difference.h"

namespace gradatim::detail {
namespace {

// Enough for many sequence lengths, and a bound on a step that bakes in a changing number.
constexpr std::size_t kMaxPrograms = 64;
constexpr std::size_t kReportedRecompilations = 8;
constexpr int kMaxThreads = 1024;

Trace::Options checked(const CompileOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail("compile: threads is {}, but must be from 1 to {}, or 0 for the default", options.threads,
         kMaxThreads);
  }
  if (options.memory_budget < 0) {
    fail("compile: memory_budget is {}, but must be a number of bytes, or 0 for none",
         options.memory_budget);
  }
  return {.compile = {.threads = options.threads > 0 ? options.threads : runtime::default_threads(),
                      .check_nan = options.check_nan,
                      .memory_budget = options.memory_budget},
          .fullgraph = options.fullgraph || options.record_once || options.memory_budget > 0,
          .check_purity = options.check_purity};
}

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
      : options(checked(given)), record_once(given.record_once), profiles(given.profile) {}

  void call(Invocation& invocation, bool runs) {
    Profiler profiler(profiles && runs);
    record_once ? replay(invocation, runs, profiler) : record(invocation, runs, profiler);
  }

  void record(Invocation& invocation, bool runs, Profiler& profiler) {
    Recording recording(invocation, options);
    const Hash key = recording.listing->hash();
    profiler.mark("record");
    const std::scoped_lock lock(mutex);
    select(key, [&] { return recording.listing->graph(); }, profiler);
    if (!runs) {
      recording.release();
      breaks = std::move(recording.breaks);
      return;
    }

    Launch launch(*latest, recording.listing->inputs(), options.compile.threads);
    const std::size_t count = recording.results.size();
    const auto first = recording.listing->outputs().begin();
    auto provenance = provenance_of({first, first + count}, recording.first_node);
    recording.release(launch.results(*latest, count, provenance));
    breaks = std::move(recording.breaks);
    launch.run(*latest, recording.stores, workspace_for_latest(), profiler.times_for(*latest));
    for (std::size_t i = 0; i < recording.created.size(); ++i) {
      commit(*recording.created[i], launch.outputs[count + i]);
    }
    profiler.finish(*latest, profile);
  }

  void replay(Invocation& invocation, bool runs, Profiler& profiler) {
    Leaves arguments("an argument of a record_once step", /*keyed=*/true);
    invocation.walk_arguments(arguments);
    const std::shared_ptr<const Replay> replay = replay_for(invocation, arguments);
    profiler.mark("record");
    const std::scoped_lock lock(mutex);
    select(replay->hash(), [&] { return replay->graph(); }, profiler);
    if (!runs) return;
    replay->run(*latest, invocation, std::move(arguments), workspace_for_latest(),
                profiler.times_for(*latest));
    profiler.finish(*latest, profile);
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

  // Makes `latest` the program with this key.
  void select(const Hash& key, const auto& make_graph, Profiler& profiler) {
    ExecutablePtr executable = programs.find(key);
    if (!executable) {
      executable = std::make_shared<Executable>(make_graph(), options.compile);
      programs.add(key, executable);
      ++compilations;
      if (latest) {
        if (recompilations.size() == kReportedRecompilations) {
          recompilations.erase(recompilations.begin());
        }
        recompilations.push_back(ir::first_difference(latest->recorded(), executable->recorded()));
      }
      profiler.mark("compile");
    }
    latest = std::move(executable);
    if (workspace && !can_reuse(*workspace)) workspace.reset();
  }

  // Another program's may be too small, or too large beside this one's inputs.
  bool can_reuse(const Storage& held) const {
    const auto spare = static_cast<std::int64_t>(held.size()) -
                       static_cast<std::int64_t>(latest->workspace_bytes());
    const std::int64_t budget = options.compile.memory_budget;
    return spare >= 0 && (budget == 0 || latest->report().peak_bytes() + spare <= budget);
  }

  ExecutablePtr program() {
    const std::scoped_lock lock(mutex);
    if (!latest) fail("the step has no program yet; call it, or its prepare, first");
    return latest;
  }

  // The programs take turns, so they share one workspace.
  const Storage& workspace_for_latest() {
    if (!workspace) workspace = std::make_unique<Storage>(latest->workspace_bytes());
    return *workspace;
  }

  Trace::Options options;
  bool record_once;
  bool profiles;
  // Guards the rest. It is not held while the user's function runs.
  std::mutex mutex;
  Lru<ExecutablePtr> programs{kMaxPrograms};
  Lru<std::shared_ptr<const Replay>> replays{kMaxPrograms};
  ExecutablePtr latest;
  std::unique_ptr<Storage> workspace;
  int compilations = 0;
  std::vector<std::string> recompilations;
  std::vector<Trace::Break> breaks;
  std::optional<Profile> profile;
};

StepCore::StepCore(const CompileOptions& options) : impl_(std::make_shared<Impl>(options)) {}

void StepCore::run(Invocation& invocation) {
  // Within another step or a pure body, this one is just more of its ops.
  if (Trace::current() != nullptr || context().region != nullptr) return invocation.call();
  impl_->call(invocation, /*runs=*/true);
}

void StepCore::prepare(Invocation& invocation) { impl_->call(invocation, /*runs=*/false); }

Report StepCore::report() const {
  const std::scoped_lock lock(impl_->mutex);
  Report report =
      impl_->latest ? impl_->latest->report() : Report{.threads = impl_->options.compile.threads};
  report.compilations = impl_->compilations;
  report.recompilations = impl_->recompilations;
  report.breaks = count_breaks(impl_->breaks);
  return report;
}

Profile StepCore::profile() const {
  const std::scoped_lock lock(impl_->mutex);
  if (!impl_->profile)
    fail("the step has no profile; compile it with .profile = true, and call it");
  return *impl_->profile;
}

std::string StepCore::ir(std::string_view stage) const { return impl_->program()->ir(stage); }

std::vector<Tradeoff> StepCore::tradeoffs() const { return impl_->program()->tradeoffs(); }

}  // namespace gradatim::detail
