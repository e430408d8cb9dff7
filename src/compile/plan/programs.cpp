#include "compile/plan/programs.h"

#include "base/error.h"
#include "base/threads.h"
#include "ir/difference.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kReportedRecompilations = 8;
constexpr int kMaxThreads = 1024;

}  // namespace

Trace::Options resolve(const CompileOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail("threads is {}, but must be from 1 to {}, or 0 for the default", options.threads,
         kMaxThreads);
  }
  if (options.memory_budget < 0) {
    fail("memory_budget is {}, but must be a number of bytes, or 0 for none",
         options.memory_budget);
  }
  if (options.precision != DType::f32 && options.precision != DType::bf16)
    fail("precision is {}, but must be f32 or bf16", to_string(options.precision));
  const bool is_sharded = options.sharding != Sharding::none;
  if (options.ranks && !is_sharded)
    fail("the options have ranks but no sharding; set it to data or zero3");

  ProgramOptions program{.threads = default_threads(),
                         .check_nan = options.check_nan,
                         .memory_budget = options.memory_budget,
                         .precision = options.precision};
  if (is_sharded) {
    const distributed::CommunicatorPtr ranks =
        Access::communicator(options.ranks ? *options.ranks : Ranks::world());
    program.threads = ranks->threads;
    if (ranks->size() > 1) program.communicator = ranks;
    program.spreads_state = ranks->size() > 1 && options.sharding == Sharding::zero3;
  }
  if (options.threads > 0) program.threads = options.threads;
  return {.compile = std::move(program),
          .fullgraph =
              options.fullgraph || options.record_once || options.memory_budget > 0 || is_sharded,
          .check_purity = options.check_purity,
          .profile = options.profile};
}

const Executable& Programs::select(const Hash& graph_key,
                                   const std::function<ir::Graph()>& make_graph,
                                   const ProgramOptions& options, Profiler& profiler) {
  Hasher hasher;
  hasher.add(graph_key);
  for (const auto& [is_state, is_sharded] : options.shardings) {
    hasher.add(is_state);
    hasher.add(is_sharded);
  }
  const Hash key = hasher.finish();
  ExecutablePtr executable = programs_.find(key);
  if (!executable) {
    executable = std::make_shared<Executable>(make_graph(), options);
    programs_.add(key, executable);
    ++compilations_;
    if (latest_) {
      if (recompilations_.size() == kReportedRecompilations)
        recompilations_.erase(recompilations_.begin());
      recompilations_.push_back(ir::first_difference(latest_->recorded(), executable->recorded()));
    }
    profiler.mark("compile");
  }
  latest_ = std::move(executable);
  if (workspace_ && !can_reuse(*workspace_, options.memory_budget)) workspace_.reset();
  return *latest_;
}

// Another program's may be too small, or too large beside this one's inputs.
bool Programs::can_reuse(const Storage& held, std::int64_t budget) const {
  const auto spare = static_cast<std::int64_t>(held.size()) -
                     static_cast<std::int64_t>(latest_->workspace_bytes());
  return spare >= 0 && (budget == 0 || latest_->report().peak_bytes() + spare <= budget);
}

const Storage& Programs::workspace() {
  if (!workspace_) workspace_ = std::make_unique<Storage>(latest_->workspace_bytes());
  return *workspace_;
}

void Programs::add_to(Report& report) const {
  report.compilations = compilations_;
  report.recompilations = recompilations_;
}

}  // namespace gradatim::detail
