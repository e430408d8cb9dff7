// The candidates do not depend on the budget: a model of memory orders them from the fastest to the
// smallest. The planner then lowers a few to learn their exact peaks, and takes the first that
// fits.
#include "compile/plan/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/float_mode.h"
#include "base/stopwatch.h"
#include "base/threads.h"
#include "base/units.h"
#include "passes/memory/rematerialization.h"
#include "passes/sharding/traffic.h"

namespace gradatim::detail {
namespace {

// Neighbouring candidates differ by at least this part of the larger one's intermediate values.
constexpr std::int64_t kFinestStep = 40;
// Near the bottom the model's errors can exceed the steps, so at least this many are tried.
constexpr std::size_t kSmallestTried = 3;
constexpr std::size_t kTradeoffs = 8;
// The shares of a step's exchanges that may be on their way: those that a budget is tried with, and
// the one without a budget, which is about two layers of a deep model.
constexpr std::array kPrefetches = {1.0 / 4, 1.0 / 8, 1.0 / 16, 1.0 / 32, 1.0 / 128};
constexpr double kDefaultPrefetch = 1.0 / 32;

ir::Graph optimize(const ir::Graph& recorded, const ProgramOptions& options,
                   const passes::Strategy& strategy) {
  return passes::optimize(recorded, backend_of(options)->spec(), options.check_nan, strategy,
                          {options.ranks(), options.shardings, options.keeps_marks},
                          options.precision);
}

Plan finish(const ir::Graph& optimized, Choice choice, const passes::DeviceSpec& device) {
  Plan plan{.scheduled = passes::schedule(optimized, choice.saved, choice.prefetch)};
  plan.fused = passes::form_kernels(plan.scheduled, device);
  plan.choice = std::move(choice);
  return plan;
}

std::optional<Plan> plan_by_layers(const ir::Graph& recorded, const ProgramOptions& options) {
  const std::unique_ptr<backends::Backend> backend = backend_of(options);
  // Sharding, NaN checks and marks need to see every op.
  if (options.communicator || options.check_nan || options.keeps_marks) {
    return std::nullopt;
  }
  const auto plan = passes::plan_by_layers(recorded, backend->spec(), options.precision);
  if (!plan) return std::nullopt;
  return Plan{{.shared = plan->shared}, plan->scheduled, plan->fused};
}

class Planner {
 public:
  Planner(const ir::Graph& recorded, const ProgramOptions& options)
      : recorded_(recorded), options_(options), layered_(plan_by_layers(recorded, options)) {
    if (layered_) return;
    graphs_ = {optimize(recorded, options, {})};
    const Stage stage("minimum cut");
    candidates_.push_back({0, {passes::choose_saved(graphs_[0])}});
  }

  // Recomputing costs more than waiting, so exchanges get only the memory that is left.
  Plan within(std::int64_t budget) && {
    if (budget == 0) return plan_with(0, kDefaultPrefetch);
    Plan fitting = fastest_within(budget);
    if (!options_.communicator) return fitting;
    for (const double prefetch : kPrefetches) {
      if (Plan eager = plan_with(chosen_, prefetch); peak_of(eager) <= budget) return eager;
    }
    return fitting;
  }

  std::vector<Tradeoff> tradeoffs() && {
    list_candidates();
    std::vector<Tradeoff> found;
    const std::size_t last = smallest();
    if (options_.communicator) {
      const Plan usual = plan_with(0, kDefaultPrefetch);
      found.push_back({peak_of(usual), predict_seconds(usual, options_)});
    }
    for (std::size_t row = 0; row < kTradeoffs; ++row) {
      const std::size_t i = last * row / (kTradeoffs - 1);
      if (peak(i) < peak(last) || (!found.empty() && peak(i) >= found.back().peak_bytes)) continue;
      found.push_back(tradeoff(i));
    }
    return found;
  }

 private:
  struct Candidate {
    std::size_t strategy;
    passes::RematerializationPlan remat;
  };

  Plan fastest_within(std::int64_t budget) {
    if (peak(0) <= budget) return std::move(plan(0));
    list_candidates();

    // Candidate `large` does not fit, and `chosen_` does unless it is past the end.
    std::optional<Plan> fitting;
    std::size_t large = 0;
    chosen_ = candidates_.size();
    for (std::size_t latest = 0; large + 1 < chosen_;) {
      const std::int64_t unmodelled = peak(latest) - modelled(latest);
      latest = large + 1;
      while (latest + 1 < chosen_ && modelled(latest) + unmodelled > budget) ++latest;
      (peak(latest) <= budget ? chosen_ : large) = latest;
      if (chosen_ == latest) fitting = std::move(plan(latest));
    }
    if (fitting) return *std::move(fitting);
    chosen_ = smallest();
    if (peak(chosen_) > budget) refuse(budget, peak(chosen_));
    return std::move(plan(chosen_));
  }

  std::int64_t modelled(std::size_t i) const { return candidates_[i].remat.estimate.peak_bytes; }

  // Those of a rank may be shards.
  std::int64_t input_bytes() const {
    return detail::input_bytes(layered_ ? recorded_ : graphs_[0], options_);
  }

  std::int64_t fixed_bytes() const {
    return input_bytes() + total_bytes(recorded_, recorded_.outputs());
  }

  // Keeps those that are smaller than every faster one. The first stays the plan for no budget.
  void list_candidates() {
    const Stage stage("rematerialization");
    plan_ = {};
    planned_.reset();
    strategies_ = passes::strategies_for(recorded_, backend_->spec(), options_.ranks());
    graphs_.resize(strategies_.size());
    std::vector<std::vector<passes::RematerializationPlan>> lists(strategies_.size());
    for_each_in_parallel(static_cast<int>(lists.size()), options_.threads, [&](int i) {
      const DefaultFloatMode float_mode;
      if (i > 0 || layered_) graphs_[i] = optimize(recorded_, options_, strategies_[i]);
      lists[i] = passes::rematerialization_candidates(graphs_[i], backend_->spec());
    });
    std::vector<Candidate> all;
    for (std::size_t i = 0; i < lists.size(); ++i) {
      for (passes::RematerializationPlan& remat : lists[i]) all.push_back({i, std::move(remat)});
    }
    const auto bytes = [](const Candidate& c) { return c.remat.estimate.peak_bytes; };
    std::stable_sort(all.begin() + 1, all.end(), [](const Candidate& a, const Candidate& b) {
      return a.remat.estimate.seconds < b.remat.estimate.seconds;
    });
    const std::int64_t least = bytes(std::ranges::min(all, {}, bytes));
    candidates_ = {all.front()};
    for (Candidate& candidate : all) {
      const std::int64_t above = bytes(candidates_.back());
      const bool is_step = bytes(candidate) < above - above / kFinestStep;
      if (is_step || (bytes(candidate) == least && least < above))
        candidates_.push_back(std::move(candidate));
    }
  }

  // Goes up from the bottom, until even the least error seen so far could not make one smaller.
  std::size_t smallest() {
    std::size_t best = 0;
    std::int64_t unmodelled = peak(0) - modelled(0);
    for (std::size_t tried = 0, i = candidates_.size(); i-- > 1; ++tried) {
      if (tried >= kSmallestTried && modelled(i) + unmodelled >= peak(best)) break;
      unmodelled = std::min(unmodelled, peak(i) - modelled(i));
      if (peak(i) <= peak(best) && peak(i) < peak(0)) best = i;
    }
    return best;
  }

  Plan plan_with(std::size_t i, double prefetch) const {
    if (i == 0 && layered_) return *layered_;
    const auto& [strategy, remat] = candidates_[i];
    return finish(graphs_[strategy], {strategies_[strategy], remat.saved, prefetch},
                  backend_->spec());
  }

  // Only the latest plan is kept: a large step's graphs take tens of megabytes.
  Plan& plan(std::size_t i) {
    if (planned_ != i) {
      plan_ = {};
      plan_ = plan_with(i, 0);
      planned_ = i;
    }
    return plan_;
  }

  std::int64_t peak_of(const Plan& plan) const {
    lowering::CommandList list = commands_of(*backend_, plan.fused, options_).list;
    return fixed_bytes() + list.arena_bytes + backend_->scratch_bytes(list);
  }

  std::int64_t peak(std::size_t i) {
    if (!peaks_.contains(i)) peaks_[i] = peak_of(plan(i));
    return peaks_[i];
  }

  Tradeoff tradeoff(std::size_t i) {
    if (!options_.communicator)
      return {peak(i), candidates_[i].remat.estimate.seconds / backend_->spec().threads};
    return {peak(i), predict_seconds(plan(i), options_)};
  }

  [[noreturn]] void refuse(std::int64_t budget, std::int64_t least) const {
    throw BudgetError(
        fmt::format("the step does not fit its memory budget of {}: the least that works is {} "
                    "bytes ({}), of which state and arguments take {}. Raise the budget, or use a "
                    "smaller batch, length or model",
                    in_units(budget), least, in_units(least), in_units(input_bytes())),
        least);
  }

  const ir::Graph& recorded_;
  ProgramOptions options_;
  std::unique_ptr<backends::Backend> backend_ = backend_of(options_);
  // If there is one, it is the plan of the first candidate. The others are for the inlined graph.
  std::optional<Plan> layered_;
  std::vector<passes::Strategy> strategies_{1};
  // One for each strategy.
  std::vector<ir::Graph> graphs_;
  std::vector<Candidate> candidates_;
  std::size_t chosen_ = 0;
  std::optional<std::size_t> planned_;
  Plan plan_;
  std::map<std::size_t, std::int64_t> peaks_;
};

}  // namespace

std::unique_ptr<backends::Backend> backend_of(const ProgramOptions& options) {
  return backends::backend_for(options.device, options.threads, options.communicator, options.tf32);
}

backends::Commands commands_of(const backends::Backend& backend, const ir::Graph& fused,
                               const ProgramOptions& options) {
  const auto rank =
      options.communicator ? std::optional(options.communicator->rank()) : std::nullopt;
  return commands_for(backend, fused,
                      {.rank = rank,
                       .resident = options.resident,
                       .resident_outputs = options.resident_outputs,
                       .alignments = options.alignments});
}

Plan make_plan(const ir::Graph& recorded, const ProgramOptions& options) {
  return Planner(recorded, options).within(options.memory_budget);
}

Plan make_plan(const ir::Graph& recorded, const ProgramOptions& options, const Choice& choice) {
  if (choice.shared.calls > 0) return *plan_by_layers(recorded, options);
  return finish(optimize(recorded, options, choice.strategy), choice, backend_of(options)->spec());
}

std::vector<Tradeoff> tradeoffs_of(const ir::Graph& recorded, const ProgramOptions& options) {
  return Planner(recorded, options).tradeoffs();
}

double predict_seconds(const Plan& plan, const ProgramOptions& options) {
  return passes::predict_seconds(
      plan.scheduled, backend_of(options)->spec(),
      options.communicator ? options.communicator->link : distributed::Link());
}

std::int64_t total_bytes(const ir::Graph& graph, const std::vector<ir::Value>& values) {
  std::int64_t bytes = 0;
  for (const ir::Value value : values) bytes += graph.type(value).bytes();
  return bytes;
}

std::int64_t input_bytes(const ir::Graph& graph, const ProgramOptions& options) {
  return total_bytes(graph, graph.inputs()) + options.idle_bytes;
}

}  // namespace gradatim::detail
