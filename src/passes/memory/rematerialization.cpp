#include "passes/memory/rematerialization.h"

#include <algorithm>
#include <span>

#include "passes/memory/indices.h"

namespace gradatim::passes {
namespace {

using ir::Value;

// Each try costs an estimate, so a large graph's values are tried a few at a time.
constexpr std::int64_t kMostTries = 128;
// A value that does not help at first may do so once the peak has moved.
constexpr int kSweeps = 3;
// A value smaller than the peak divided by this is not worth a try.
constexpr std::int64_t kNegligible = 1 << 14;

std::vector<Value> cheapest_first(const ir::Graph& graph, MemoryModel& model,
                                  const RematerializationPlan& plan) {
  std::vector<std::pair<double, Value>> rated;
  for (Value value = 0; value < graph.value_count(); ++value) {
    const ir::Op* op = graph.producer(value);
    if (!plan.saved[value] || op == nullptr || op->origin.phase != Phase::forward) continue;
    if (model.bytes(value) <= plan.estimate.peak_bytes / kNegligible) continue;
    rated.emplace_back(
        model.seconds_to_repeat(value, plan.saved) / static_cast<double>(model.bytes(value)),
        value);
  }
  std::ranges::sort(rated);

  // Values that are equally cheap are usually those of like layers. Every second one goes first,
  // then every second of the rest, and so on: the ones that stay are evenly spaced, and no long run
  // has to be computed again at once.
  std::vector<Value> order;
  for (std::size_t first = 0, end = 0; first < rated.size(); first = end) {
    while (end < rated.size() && rated[end].first <= rated[first].first * (1 + 1e-9)) ++end;
    for (std::size_t gap = 1; gap <= end - first; gap *= 2) {
      for (std::size_t i = first + gap - 1; i < end; i += 2 * gap) order.push_back(rated[i].second);
    }
  }
  return order;
}

}  // namespace

std::vector<RematerializationPlan> rematerialization_candidates(const ir::Graph& optimized,
                                                                const DeviceSpec& device) {
  // Marking keeps the numbers of the values, and decides how early the updates can run.
  const ir::Graph graph = mark_checked_indices(optimized);
  MemoryModel model(graph, device);
  RematerializationPlan current{choose_saved(graph)};
  current.estimate = model.estimate(current.saved);
  std::vector<RematerializationPlan> plans = {current};

  std::vector<Value> droppable = cheapest_first(graph, model, current);
  const std::int64_t group = ceil_div(std::ssize(droppable), kMostTries);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    std::vector<Value> kept;
    for (std::int64_t first = 0; first < std::ssize(droppable); first += group) {
      const std::span tried =
          std::span(droppable).subspan(first, std::min(group, std::ssize(droppable) - first));
      RematerializationPlan next = current;
      for (const Value value : tried) next.saved[value] = false;
      next.estimate = model.estimate(next.saved);
      // If the peak is reached at several ops, lowering it at the first is progress too.
      const std::int64_t peak = current.estimate.peak_bytes;
      if (next.estimate.peak_bytes > peak ||
          model.bytes_at(current.estimate.peak_position) >= peak) {
        kept.insert(kept.end(), tried.begin(), tried.end());
        continue;
      }
      current = std::move(next);
      if (current.estimate.peak_bytes < peak) plans.push_back(current);
    }
    if (kept.size() == droppable.size()) break;
    droppable = std::move(kept);
  }
  return plans;
}

}  // namespace gradatim::passes
