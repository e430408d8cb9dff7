#include "passes/by_layers.h"

#include <algorithm>
#include <map>

#include "base/stopwatch.h"
#include "ir/images.h"
#include "passes/core/cost.h"
#include "passes/layers/outline_layers.h"
#include "passes/layers/outline_updates.h"
#include "passes/layers/seal.h"
#include "passes/layers/stamp.h"
#include "passes/memory/updates.h"
#include "passes/pipeline.h"
#include "passes/simplify/inline.h"
#include "passes/simplify/softmax_logs.h"

namespace gradatim::passes {
namespace {

// A module with fewer ops, its gradient's included, is not worth planning apart.
constexpr int kLeastOps = 24;

// Of a fused graph. Unlike the estimate for plain ops, it counts what its kernels read and write.
double seconds_of(const ir::Graph& fused, const Rates& rates) {
  double bytes = 0;
  const auto add_bytes = [&](ir::Value value) {
    const ir::Value source = behind_views(fused, value);
    const ir::Op* maker = fused.producer(source);
    if (maker != nullptr && maker->kind == ir::OpKind::constant) return;
    bytes += static_cast<double>(std::min(fused.type(value).bytes(), fused.type(source).bytes()));
  };
  for (const ir::Op& op : fused.ops()) {
    if (op.kind != ir::OpKind::fusion) continue;
    std::ranges::for_each(op.operands, add_bytes);
    std::ranges::for_each(op.results, add_bytes);
  }
  return estimate_seconds(fused, rates) + bytes / rates.bytes;
}

std::int64_t saved_bytes(const ir::Graph& scheduled) {
  std::int64_t bytes = 0;
  for (const ir::Value value : values_passed_on(scheduled, Phase::forward))
    bytes += scheduled.type(value).bytes();
  return bytes;
}

class LayerPlanner {
 public:
  LayerPlanner(const DeviceSpec& device, DType precision)
      : device_(device), precision_(precision) {}

  // Nothing if the stack is better inlined.
  std::optional<LayerBodies> plan_stack(const ir::Graph& recorded, const Stack& stack) {
    const ir::Graph layer = inline_calls(one_layer(recorded, stack));
    // Images are laid out for the whole graph.
    if (has_images(layer) || may_share_a_softmax_log(layer)) return std::nullopt;
    std::optional<LayerBodies> bodies = cut_layer(fastest_schedule(layer), stack);
    return bodies && loses_nothing(two_layers(recorded, stack), stack, *bodies) ? bodies
                                                                                : std::nullopt;
  }

  LayeredPlan plan(const ir::Graph& recorded, std::span<const SealedStack> stacks) {
    const ir::Graph around = fastest_schedule(seal_layers(recorded, stacks));
    const Pass fuse_body = [&](const ir::Graph& body) { return fused_body(body); };
    const ir::Graph fused = form_kernels(around, device_);
    const Stage stage("stamp layers");
    // An update can now go between the kernels of a layer's gradient.
    return {stamp_layers(around, std::identity(), Phase::update),
            run(fused, {[&](const ir::Graph& g) { return stamp_layers(g, fuse_body); },
                        run_updates_early})};
  }

 private:
  ir::Graph fastest_schedule(const ir::Graph& graph) const {
    const ir::Graph optimized = optimize(graph, device_, /*check_nan=*/false, {}, {}, precision_);
    return schedule(optimized, timed("minimum cut", [&] { return choose_saved(optimized); }));
  }

  ir::Graph fused_body(const ir::Graph& body) {
    for (const auto& [known, fused] : fused_bodies_) {
      if (known.is_copy_of(body)) return fused;
    }
    return fused_bodies_.emplace_back(body, form_kernels(body, device_)).second;
  }

  bool loses_nothing(const ir::Graph& pair, const Stack& stack, const LayerBodies& bodies) {
    const std::vector<ir::Op>& calls = pair.ops();
    const bool has_gradients = bodies.backward != nullptr;
    const SealedStack sealed{{.layers = {{&calls[0], has_gradients ? &calls[3] : nullptr},
                                         {&calls[1], has_gradients ? &calls[2] : nullptr}},
                              .is_used = stack.is_used},
                             bodies};
    const LayeredPlan apart = plan(pair, {&sealed, 1});
    const ir::Graph together = fastest_schedule(pair);
    // A layer norm at the start of a layer saves one more number for each row.
    constexpr std::int64_t kSlack = 200;
    const std::int64_t saved = saved_bytes(together);
    return saved_bytes(apart.scheduled) <= saved + saved / kSlack &&
           seconds_of(apart.fused, device_.rates) <=
               device_.sharing.most_slowdown *
                   seconds_of(form_kernels(together, device_), device_.rates);
  }

  const DeviceSpec& device_;
  DType precision_;
  std::vector<std::pair<ir::Graph, ir::Graph>> fused_bodies_;
};

}  // namespace

std::optional<LayeredPlan> plan_by_layers(const ir::Graph& recorded, const DeviceSpec& device,
                                          DType precision) {
  if (device.sharing.least_layers == 0) return std::nullopt;
  const Stage stage("find layers");
  const Pass outline_unmarked = [&](const ir::Graph& g) {
    return outline_layers(g, device.sharing.least_layers, kLeastOps);
  };
  const ir::Graph graph = run(recorded, {outline_unmarked, outline_updates});
  LayerPlanner planner(device, precision);
  std::vector<SealedStack> sealed;
  std::size_t calls = 0;
  for (Stack& stack : find_stacks(graph, device.sharing.least_layers)) {
    std::optional<LayerBodies> bodies = planner.plan_stack(graph, stack);
    if (!bodies) continue;
    calls += stack.layers.size() * stack.layers.front().calls().size();
    sealed.push_back({std::move(stack), *std::move(bodies)});
  }
  if (sealed.empty()) return std::nullopt;
  LayeredPlan plan = planner.plan(graph, sealed);
  plan.shared = {static_cast<int>(calls), static_cast<int>(sealed.size())};
  return plan;
}

}  // namespace gradatim::passes
