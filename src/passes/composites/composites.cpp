#include "passes/composites/composites.h"

#include <map>

#include "passes/composites/cross_entropy.h"
#include "tensor/capture.h"
#include "tensor/primitives.h"

namespace gradatim::passes {
namespace {

using namespace detail;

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

// Records a graph again, with its composites expanded.
class Expander {
 public:
  Expander(const ir::Graph& graph, const DeviceSpec& device, std::int64_t max_logits, int ranks)
      : graph_(graph), device_(device), max_logits_(max_logits), ranks_(ranks) {
    for (const ir::Op& op : graph.ops()) {
      if (!is_composite(op, kLossGradient)) continue;
      SweepOptions& options = losses_[loss_key(op)].options;
      options.x_gradient |= wants(op, 0);
      options.weight_gradient |= wants(op, 1);
      options.gradient_origin = op.origin;
    }
  }

  std::vector<Tensor> expand(const std::vector<Tensor>& inputs) {
    return GraphImporter::import(graph_, inputs,
                                 [this](const ir::Op& op, std::vector<Tensor> operands) {
                                   return translate(op, std::move(operands));
                                 });
  }

  const std::vector<Tape::Store>& stores() const { return stores_; }
  const std::vector<Tensor>& effects() const { return effects_; }

 private:
  struct Loss {
    SweepOptions options;
    Sweep sweep;
  };

  std::vector<Tensor> translate(const ir::Op& op, std::vector<Tensor> operands) {
    if (op.kind == ir::OpKind::store) {
      stores_.push_back({operands[0], operands[1], op.origin});
      return {};
    }
    if (is_effect(op.kind)) {
      effects_.push_back(record(op.kind, std::move(operands), op.attributes));
      return {};
    }
    if (op.kind != ir::OpKind::composite) return GraphImporter::copy(op, std::move(operands));
    if (std::ranges::all_of(operands, [](const Tensor& x) { return x.numel() > 0; })) {
      if (!operands.empty() && device_.has_kernel(graph_, op))
        return GraphImporter::copy(op, std::move(operands));
      if (is_composite(op, kLoss)) return {sweep_for(op, operands).loss};
      if (is_composite(op, kLossGradient)) return loss_gradients(op, operands);
      if (is_composite(op, kScore)) return score(op, operands);
    }
    return Expander(op.body->graph, device_, max_logits_, ranks_).expand(operands);
  }

  // The first op of a loss to be met records the sweep for all of them.
  const Sweep& sweep_for(const ir::Op& op, const std::vector<Tensor>& operands) {
    auto& [options, sweep] = losses_[loss_key(op)];
    if (!sweep.loss.defined()) {
      options.loss = loss_options(op);
      options.max_logits = max_logits_;
      options.ranks = ranks_;
      sweep = sweep_cross_entropy(operands[0], operands[1], operands[2], options);
    }
    return sweep;
  }

  std::vector<Tensor> loss_gradients(const ir::Op& op, const std::vector<Tensor>& operands) {
    const Sweep& sweep = sweep_for(op, operands);
    const Tensor& cotangent = operands.back();
    std::vector<Tensor> gradients;
    if (wants(op, 0)) gradients.push_back(sweep.x_gradient * cotangent);
    if (wants(op, 1)) gradients.push_back(sweep.weight_gradient * cotangent);
    return gradients;
  }

  std::vector<Tensor> score(const ir::Op& op, const std::vector<Tensor>& operands) const {
    const Sweep sweep = sweep_cross_entropy(
        operands[0], operands[1], operands[2],
        {.loss = loss_options(op), .hits = true, .max_logits = max_logits_, .ranks = ranks_});
    return {sweep.loss, sweep.hits};
  }

  const ir::Graph& graph_;
  const DeviceSpec& device_;
  std::int64_t max_logits_;
  int ranks_;
  std::map<decltype(loss_key(ir::Op())), Loss> losses_;
  std::vector<Tape::Store> stores_;
  std::vector<Tensor> effects_;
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
  // The caller may be in the middle of recording something else.
  const ContextGuard guard(Context{});
  const std::vector<Tensor> inputs = placeholders(graph);
  Expander expander(graph, device, max_logits, ranks);
  std::vector<Tensor> outputs = expander.expand(inputs);
  return Tape({.inputs = inputs,
               .outputs = std::move(outputs),
               .stores = expander.stores(),
               .effects = expander.effects()})
      .graph();
}

}  // namespace gradatim::passes
