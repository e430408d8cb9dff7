// The candidates do not depend on the budget: a model of memory orders them from the fastest to the
// smallest. The planner then lowers a few to learn their exact peaks, and takes the first that
// fits.
#include "compile/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <map>

#include "base/units.h"
#include "codegen/generate.h"
#include "passes/drops.h"

namespace gradatim::detail {
namespace {

// Neighbouring candidates differ by at least this part of the larger one's intermediate values.
constexpr std::int64_t kFinestStep = 40;
// Near the bottom the model's errors can exceed the steps, so this many are all tried.
constexpr std::size_t kSmallestTried = 3;
constexpr std::size_t kTradeoffs = 8;

Plan finish(const ir::Graph& optimized, Choice choice, int threads) {
  Plan plan{.scheduled = passes::schedule(optimized, choice.saved)};
  plan.fused = passes::form_kernels(plan.scheduled, threads);
  plan.choice = std::move(choice);
  return plan;
}

class Planner {
 public:
  Planner(const ir::Graph& recorded, const ProgramOptions& options)
      : recorded_(recorded),
        options_(options),
        graphs_{passes::optimize(recorded, options.check_nan)} {
    candidates_.push_back({0, {passes::choose_saved(graphs_[0])}});
  }

  Plan within(std::int64_t budget) && {
    if (budget == 0 || peak(0) <= budget) return std::move(plan(0));
    list_candidates();

    // Candidate `large` does not fit, and `small` does unless it is past the end.
    std::optional<Plan> fitting;
    std::size_t large = 0;
    std::size_t small = candidates_.size();
    for (std::size_t latest = 0; large + 1 < small;) {
      const std::int64_t unmodelled = peak(latest) - modelled(latest);
      latest = large + 1;
      while (latest + 1 < small && modelled(latest) + unmodelled > budget) ++latest;
      (peak(latest) <= budget ? small : large) = latest;
      if (small == latest) fitting = std::move(plan(latest));
    }
    if (fitting) return *std::move(fitting);
    small = smallest();
    if (peak(small) > budget) refuse(budget, peak(small));
    return std::move(plan(small));
  }

  std::vector<Tradeoff> tradeoffs() && {
    list_candidates();
    std::vector<Tradeoff> found;
    const std::size_t last = smallest();
    for (std::size_t row = 0; row < kTradeoffs; ++row) {
      const std::size_t i = last * row / (kTradeoffs - 1);
      if (peak(i) < peak(last) || (!found.empty() && peak(i) >= found.back().peak_bytes)) continue;
      found.push_back({peak(i), candidates_[i].rung.estimate.seconds / options_.threads});
    }
    return found;
  }

 private:
  struct Candidate {
    std::size_t strategy;
    passes::Rung rung;
  };

  std::int64_t modelled(std::size_t i) const { return candidates_[i].rung.estimate.peak_bytes; }

  std::int64_t fixed_bytes() const {
    return input_bytes(recorded_, options_) + total_bytes(recorded_, recorded_.outputs());
  }

  // Keeps those that are smaller than every faster one. The first stays the plan for no budget.
  void list_candidates() {
    plan_ = {};
    planned_.reset();
    strategies_ = passes::strategies_for(recorded_);
    graphs_.resize(strategies_.size());
    const auto ladder_for = [this](std::size_t i) {
      if (i > 0) graphs_[i] = passes::optimize(recorded_, options_.check_nan, strategies_[i]);
      return passes::ladder_of_drops(graphs_[i]);
    };
    const std::launch policy = options_.threads > 1 ? std::launch::async : std::launch::deferred;
    std::vector<std::future<std::vector<passes::Rung>>> ladders;
    for (std::size_t i = 0; i < strategies_.size(); ++i)
      ladders.push_back(std::async(policy, ladder_for, i));
    std::vector<Candidate> all;
    for (std::size_t i = 0; i < ladders.size(); ++i) {
      for (passes::Rung& rung : ladders[i].get()) all.push_back({i, std::move(rung)});
    }
    const auto bytes = [](const Candidate& c) { return c.rung.estimate.peak_bytes; };
    std::stable_sort(all.begin() + 1, all.end(), [](const Candidate& a, const Candidate& b) {
      return a.rung.estimate.seconds < b.rung.estimate.seconds;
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

  std::size_t smallest() {
    std::size_t best = 0;
    for (std::size_t i = candidates_.size() - std::min(kSmallestTried, candidates_.size());
         i < candidates_.size(); ++i) {
      if (peak(i) < peak(best)) best = i;
    }
    return best;
  }

  // Only the latest plan is kept: a large step's graphs take tens of megabytes.
  Plan& plan(std::size_t i) {
    if (planned_ != i) {
      const auto& [strategy, rung] = candidates_[i];
      plan_ = {};
      plan_ = finish(graphs_[strategy], {strategies_[strategy], rung.saved}, options_.threads);
      planned_ = i;
    }
    return plan_;
  }

  std::int64_t peak(std::size_t i) {
    if (!peaks_.contains(i)) {
      const codegen::Footprint footprint = codegen::footprint_of(plan(i).fused, options_.threads);
      peaks_[i] = fixed_bytes() + footprint.arena_bytes + footprint.scratch_bytes;
    }
    return peaks_[i];
  }

  [[noreturn]] void refuse(std::int64_t budget, std::int64_t least) const {
    throw BudgetError(
        fmt::format("the step does not fit its memory budget of {}: the least that works is {} "
                    "bytes ({}), of which state and arguments take {}. Raise the budget, or use a "
                    "smaller batch, length or model",
                    in_units(budget), least, in_units(least),
                    in_units(input_bytes(recorded_, options_))),
        least);
  }

  const ir::Graph& recorded_;
  ProgramOptions options_;
  std::vector<passes::Strategy> strategies_{1};
  // One for each strategy.
  std::vector<ir::Graph> graphs_;
  std::vector<Candidate> candidates_;
  std::optional<std::size_t> planned_;
  Plan plan_;
  std::map<std::size_t, std::int64_t> peaks_;
};

}  // namespace

Plan make_plan(const ir::Graph& recorded, const ProgramOptions& options) {
  return Planner(recorded, options).within(options.memory_budget);
}

Plan make_plan(const ir::Graph& recorded, const ProgramOptions& options, const Choice& choice) {
  return finish(passes::optimize(recorded, options.check_nan, choice.strategy), choice,
                options.threads);
}

std::vector<Tradeoff> tradeoffs_of(const ir::Graph& recorded, const ProgramOptions& options) {
  return Planner(recorded, options).tradeoffs();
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
