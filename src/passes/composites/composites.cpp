#include "passes/composites/composites.h"

#include <map>

#include "passes/composites/cross_entropy.h"
#include "passes/core/rewriter.h"
#include "passes/simplify/dead_code.h"
#include "tensor/capture.h"
#include "tensor/primitives.h"

namespace gradatim::passes {
namespace {

using namespace detail;
using ir::Value;

constexpr std::string_view kLoss = "linear_cross_entropy";
constexpr std::string_view kLossGradient = "linear_cross_entropy_grad";
constexpr std::string_view kScore = "linear_cross_entropy_score";

bool is_composite(const ir::Op& op, std::string_view name) {
  return op.kind == ir::OpKind::composite && op.attributes.text("name") == name;
}

bool wants(const ir::Op& gradient, int operand) {
  return gradient.attributes.integers("wanted").at(operand) != 0;
}

CrossEntropyOptions loss_options(const ir::Op& op) {
  return {.reduction = op.attributes.text("reduction") == "mean" ? Reduction::mean : Reduction::sum,
          .ignore_index = op.attributes.integer("ignore_index")};
}

// Equal for a linear cross-entropy and its gradients.
auto loss_key(const ir::Op& op) {
  const CrossEntropyOptions options = loss_options(op);
  return std::tuple(op.operands.at(0), op.operands.at(1), op.operands.at(2), options.reduction,
                    options.ignore_index);
}

// Adds the ops that `record` makes of these values, and returns its results.
std::vector<Value> add_recorded(ir::Graph& out, std::span<const Value> operands,
                                const ir::Origin& origin, const auto& record) {
  // The caller may be in the middle of recording something else.
  const ContextGuard guard({.origin = origin, .op = "composite"});
  std::vector<Tensor> inputs;
  for (const Value operand : operands) inputs.push_back(make_leaf(out.type(operand)));
  const std::vector<Tensor> results = record(inputs);
  return splice(out, capture(inputs, results), operands);
}

// Adds the ops of one graph to another, with its composites expanded.
class Expander {
 public:
  struct Settings {
    const DeviceSpec& device;
    std::int64_t max_logits;
    int ranks;
  };

  Expander(const ir::Graph& graph, const Settings& settings) : graph_(graph), settings_(settings) {
    for (const ir::Op& op : graph.ops()) {
      if (!is_composite(op, kLossGradient)) continue;
      SweepOptions& options = losses_[loss_key(op)].options;
      options.x_gradient |= wants(op, 0);
      options.weight_gradient |= wants(op, 1);
      options.gradient_origin = op.origin;
    }
  }

  bool expands(const ir::Op& op) const {
    return op.kind == ir::OpKind::composite && (op.operands.empty() || has_empty_operand(op) ||
                                                !settings_.device.has_kernel(graph_, op));
  }

  // For an op that it `expands`: adds the ops that stand for it, and returns its results.
  std::vector<Value> expand(ir::Graph& out, const ir::Op& op, std::span<const Value> operands,
                            const ir::Origin& origin) {
    if (!has_empty_operand(op)) {
      if (is_composite(op, kLoss)) return {sweep_for(out, op, operands, origin).front()};
      if (is_composite(op, kLossGradient)) return loss_gradients(out, op, operands, origin);
      if (is_composite(op, kScore)) return score(out, op, operands, origin);
    }
    return Expander(op.body->graph, settings_).expand_body(out, operands, origin);
  }

 private:
  struct Loss {
    SweepOptions options;
    // The loss, and then those of its gradients that are wanted.
    std::vector<Value> results;
  };

  bool has_empty_operand(const ir::Op& op) const {
    return std::ranges::any_of(op.operands, [&](Value x) { return graph_.type(x).numel() == 0; });
  }

  std::vector<Value> expand_body(ir::Graph& out, std::span<const Value> inputs,
                                 const ir::Origin& composite) {
    std::vector<Value> map(graph_.value_count());
    for (std::size_t i = 0; i < inputs.size(); ++i) map[graph_.inputs()[i]] = inputs[i];
    for (const ir::Op& op : graph_.ops()) {
      ir::Op copy = with_operands_mapped(op, map);
      // The ops of a composite's body have no line or scope, and belong to the composite.
      if (op.origin.file.empty() && op.origin.scope.empty()) copy.origin = composite;
      const ir::Values results = expands(op)
                                     ? ir::Values(expand(out, op, copy.operands, copy.origin))
                                     : out.add(std::move(copy), graph_).results;
      for (std::size_t i = 0; i < results.size(); ++i) map[op.results[i]] = results[i];
    }
    return mapped(graph_.outputs(), map);
  }

  // The first op of a loss to be met records the sweep for all of them.
  const std::vector<Value>& sweep_for(ir::Graph& out, const ir::Op& op,
                                      std::span<const Value> operands, const ir::Origin& origin) {
    Loss& loss = losses_[loss_key(op)];
    if (!loss.results.empty()) return loss.results;
    loss.options.loss = loss_options(op);
    loss.options.max_logits = settings_.max_logits;
    loss.options.ranks = settings_.ranks;
    loss.results = add_recorded(out, operands.first(3), origin, [&](const std::vector<Tensor>& x) {
      const Sweep sweep = sweep_cross_entropy(x[0], x[1], x[2], loss.options);
      std::vector<Tensor> results = {sweep.loss, sweep.x_gradient, sweep.weight_gradient};
      std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
      return results;
    });
    return loss.results;
  }

  std::vector<Value> loss_gradients(ir::Graph& out, const ir::Op& op,
                                    std::span<const Value> operands, const ir::Origin& origin) {
    const std::vector<Value>& sweep = sweep_for(out, op, operands, origin);
    std::vector<Value> factors = {operands.back()};
    if (wants(op, 0)) factors.push_back(sweep[1]);
    if (wants(op, 1)) factors.push_back(sweep.back());
    return add_recorded(out, factors, origin, [](const std::vector<Tensor>& x) {
      std::vector<Tensor> gradients;
      for (const Tensor& gradient : std::span(x).subspan(1)) gradients.push_back(gradient * x[0]);
      return gradients;
    });
  }

  std::vector<Value> score(ir::Graph& out, const ir::Op& op, std::span<const Value> operands,
                           const ir::Origin& origin) const {
    return add_recorded(out, operands, origin, [&](const std::vector<Tensor>& x) {
      const Sweep sweep = sweep_cross_entropy(x[0], x[1], x[2],
                                              {.loss = loss_options(op),
                                               .hits = true,
                                               .max_logits = settings_.max_logits,
                                               .ranks = settings_.ranks});
      return std::vector{sweep.loss, sweep.hits};
    });
  }

  const ir::Graph& graph_;
  Settings settings_;
  std::map<decltype(loss_key(ir::Op())), Loss> losses_;
};

}  // namespace

std::int64_t most_logits(const ir::Graph& graph) {
  std::int64_t most = 0;
  for (const ir::Op& op : graph.ops()) {
    if (is_composite(op, kLoss) || is_composite(op, kLossGradient) || is_composite(op, kScore)) {
      most =
          std::max(most, graph.type(op.operands[0]).shape[0] * graph.type(op.operands[1]).shape[0]);
    } else if (is_loop(op.kind)) {
      most = std::max(most, most_logits(op.body->graph));
    }
  }
  return most;
}

ir::Graph expand_composites(const ir::Graph& graph, const DeviceSpec& device,
                            std::int64_t max_logits, int ranks) {
  Rewriter out(graph);
  Expander expander(graph, {device, max_logits, ranks});
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    op.no_grad = false;
    if (expander.expands(old)) {
      out.bind(old, expander.expand(out.graph(), old, op.operands, old.origin));
    } else {
      out.replace(old, std::move(op));
    }
  }
  return remove_dead_ops(out.finish());
}

}  // namespace gradatim::passes
