#include "passes/layers/stacks.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool is_call(const Op& op) { return op.kind == OpKind::call || op.kind == OpKind::checkpoint; }

// A gradient's operands begin with those of its call, whose ops it repeats. So do those of any
// further derivative, and calls that have more in common than one such pair are no layer.
std::vector<Layer> find_layers(const ir::Graph& graph) {
  std::vector<Layer> layers;
  std::map<ir::Values, std::size_t> by_operands;
  std::set<std::size_t, std::greater<>> operand_counts;
  const auto layer_before = [&](const Op& op) -> Layer* {
    for (const std::size_t count : operand_counts) {
      if (count > op.operands.size()) continue;
      if (count < op.operands.size() && op.origin.phase != Phase::backward) break;
      const auto found = by_operands.find({op.operands.begin(), op.operands.begin() + count});
      if (found != by_operands.end()) return &layers[found->second];
    }
    return nullptr;
  };
  for (const Op& op : graph.ops()) {
    if (!is_call(op)) continue;
    if (Layer* earlier = layer_before(op)) {
      const bool is_gradient = earlier->backward == nullptr && op.origin.phase == Phase::backward;
      *earlier = {is_gradient ? earlier->forward : nullptr, &op};
      continue;
    }
    if (op.origin.phase == Phase::forward) {
      by_operands.emplace(op.operands, layers.size());
      operand_counts.insert(op.operands.size());
    }
    layers.push_back({&op});
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.forward == nullptr; });
  return layers;
}

std::vector<bool> uses_of_results(const Layer& layer, const std::vector<int>& uses) {
  std::vector<bool> is_used;
  for (const Op* call : layer.calls()) {
    for (const Value result : call->results) is_used.push_back(uses[result] > 0);
  }
  return is_used;
}

// Covers all but which values the operands are.
Hash signature_of(const Layer& layer, const std::vector<int>& uses) {
  const std::vector<Value> operands = layer.operands();
  Hasher hasher;
  for (const Op* call : layer.calls()) {
    hasher.add(call->body->hash);
    hasher.add(call->body->origins);
    hasher.add(call->origin.phase);
    for (const Value operand : call->operands)
      hasher.add(static_cast<int>(std::ranges::find(operands, operand) - operands.begin()));
    for (const Value result : call->results) hasher.add(uses[result] > 0);
  }
  return hasher.finish();
}

bool may_fuse(const Op& op) {
  return info(op.kind).op_class == ir::OpClass::pointwise || op.kind == OpKind::composite;
}

// Which calls trade a tensor with an op outside them that could share a kernel with one of theirs.
class Neighbours {
 public:
  explicit Neighbours(const ir::Graph& graph)
      : graph_(graph), is_read_in_kernel_(graph.value_count()) {
    for (const Op& op : graph.ops()) {
      if (!may_fuse(op) && info(op.kind).op_class != ir::OpClass::reduction) continue;
      for (const Value operand : op.operands) {
        const Value source = behind_views(graph, operand);
        const Op* maker = graph.producer(source);
        // The optimizer may read a gradient: it does so from memory in any case.
        if (maker != nullptr && maker->origin.phase == op.origin.phase)
          is_read_in_kernel_[source] = true;
      }
    }
  }

  // What `other` reads too is in memory in any case.
  bool trades_tensors(const Layer& layer, const Layer& other) const {
    const std::vector<Value> shared = other.operands();
    const auto is_made_in_kernel = [&](Value operand) {
      const Value source = behind_views(graph_, operand);
      const Op* maker = graph_.producer(source);
      return maker != nullptr && is_tensor(source) && may_fuse(*maker) &&
             std::ranges::count(shared, operand) == 0;
    };
    const auto is_read_in_kernel = [&](Value x) { return is_read_in_kernel_[x] && is_tensor(x); };
    return std::ranges::any_of(layer.calls(), [&](const Op* call) {
      return std::ranges::any_of(call->operands, is_made_in_kernel) ||
             std::ranges::any_of(call->results, is_read_in_kernel);
    });
  }

  // The two ends of a stack always do, and so do the two neighbours of a layer that differs.
  bool mostly_trade_tensors(const std::vector<Layer>& layers) const {
    std::size_t trading = 0;
    for (std::size_t i = 0; i < layers.size(); ++i)
      trading += trades_tensors(layers[i], layers[(i + 1) % layers.size()]) ? 1 : 0;
    return trading > std::max<std::size_t>(4, layers.size() / 8);
  }

 private:
  bool is_tensor(Value value) const { return graph_.type(value).numel() > 1; }

  const ir::Graph& graph_;
  std::vector<bool> is_read_in_kernel_;
};

// Builds a graph of copies of one layer.
class Sample {
 public:
  // From the layer's operands in the recorded graph to the values that a copy reads.
  using Operands = std::map<Value, Value>;

  Sample(const ir::Graph& recorded, const Stack& stack)
      : recorded_(recorded), stack_(stack), layer_(stack.layers[stack.layers.size() / 2]) {}

  const Layer& layer() const { return layer_; }

  // An operand that has no value yet gets a new input. Returns the results.
  ir::Values add(const Op& call, Operands& operands) {
    Op copy = call;
    copy.origin = {.phase = call.origin.phase};
    for (Value& operand : copy.operands) {
      if (!operands.contains(operand)) operands[operand] = graph_.add_input(recorded_, operand);
      operand = operands[operand];
    }
    ir::Values results = graph_.add(std::move(copy), recorded_).results;
    for (const Value used : stack_.used_results(layer_, call))
      outputs_.push_back(results[used - call.result()]);
    return results;
  }

  // If an operand of `call` is a result of a call of its phase, the next copy's will be that
  // result.
  void pass_on(const Op& call, const ir::Values& results, Operands& next) {
    for (const Value operand : call.operands) {
      const Op* maker = recorded_.producer(operand);
      if (maker == nullptr || !is_call(*maker) || maker->origin.phase != call.origin.phase)
        continue;
      const std::size_t i = operand - maker->result();
      const bool fits = i < results.size() && graph_.type(results[i]) == recorded_.type(operand);
      if (fits && !next.contains(operand) && std::erase(outputs_, results[i]) > 0)
        next[operand] = results[i];
    }
  }

  // What the layer before this one also reads.
  void share(const Operands& given, Operands& next) const {
    for (const Value operand : stack_.layers[stack_.layers.size() / 2 - 1].operands()) {
      if (given.contains(operand)) next.emplace(operand, given.at(operand));
    }
  }

  ir::Graph finish() {
    graph_.set_outputs(std::move(outputs_));
    return std::move(graph_);
  }

 private:
  const ir::Graph& recorded_;
  const Stack& stack_;
  const Layer& layer_;
  ir::Graph graph_;
  std::vector<Value> outputs_;
};

}  // namespace

SmallVector<const Op*, 2> Layer::calls() const {
  if (backward == nullptr) return {forward};
  return {forward, backward};
}

std::vector<Value> Layer::operands() const {
  std::vector<Value> distinct;
  distinct.reserve(calls().back()->operands.size());
  for (const Value operand : calls().back()->operands) {
    if (std::ranges::find(distinct, operand) == distinct.end()) distinct.push_back(operand);
  }
  return distinct;
}

std::vector<Value> Stack::used_results(const Layer& layer, const Op& call) const {
  std::size_t flag = &call == layer.forward ? 0 : layer.forward->results.size();
  std::vector<Value> used;
  for (const Value result : call.results) {
    if (is_used[flag++]) used.push_back(result);
  }
  return used;
}

std::vector<Stack> find_stacks(const ir::Graph& recorded, std::size_t least) {
  const std::vector<Layer> layers = find_layers(recorded);
  if (layers.size() < least) return {};
  const std::vector<int> uses = count_uses(recorded);
  std::vector<Stack> stacks;
  std::map<Hash, std::size_t> by_signature;
  for (const Layer& layer : layers) {
    const auto [entry, is_new] = by_signature.try_emplace(signature_of(layer, uses), stacks.size());
    if (is_new) stacks.push_back({.is_used = uses_of_results(layer, uses)});
    stacks[entry->second].layers.push_back(layer);
  }
  const Neighbours neighbours(recorded);
  std::erase_if(stacks, [&](const Stack& stack) {
    return stack.layers.size() < least || neighbours.mostly_trade_tensors(stack.layers);
  });
  return stacks;
}

ir::Graph one_layer(const ir::Graph& recorded, const Stack& stack) {
  Sample sample(recorded, stack);
  Sample::Operands operands;
  for (const Op* call : sample.layer().calls()) sample.add(*call, operands);
  return sample.finish();
}

ir::Graph two_layers(const ir::Graph& recorded, const Stack& stack) {
  Sample sample(recorded, stack);
  const auto [forward, backward] = sample.layer();
  Sample::Operands first;
  Sample::Operands second;
  const ir::Values results = sample.add(*forward, first);
  sample.share(first, second);
  sample.pass_on(*forward, results, second);
  sample.add(*forward, second);
  if (backward != nullptr) {
    sample.pass_on(*backward, sample.add(*backward, second), first);
    sample.add(*backward, first);
  }
  return sample.finish();
}

}  // namespace gradatim::passes
