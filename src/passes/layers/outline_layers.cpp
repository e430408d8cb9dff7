#include "passes/layers/outline_layers.h"

#include <algorithm>
#include <map>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// The ops at the positions from `begin` up to `end`.
struct Span {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
};

// One call of a module.
struct ModuleCall {
  std::string_view scope;
  Span forward;
  // Empty if it has no gradient.
  Span backward;
};

// How such a call meets the rest of the graph.
struct Boundary {
  // First those of the forward ops.
  std::vector<Value> operands;
  std::size_t forward_operands = 0;
  std::vector<Value> results;
  std::vector<Value> gradients;
  // Equal for calls that differ only in their operands, and in their own scopes.
  Hash signature;
};

// The first `depth` names of a scope, or nothing if it has fewer.
std::string_view outer_scope(std::string_view scope, int depth) {
  std::size_t end = 0;
  for (int level = 0; level < depth; ++level) {
    if (end >= scope.size()) return {};
    end = std::min(scope.find('.', end + 1), scope.size());
  }
  return scope.substr(0, end);
}

// A checkpoint has a body of its own, and its gradient must stay behind its barrier.
bool can_be_outlined(const Op& op) {
  const bool is_in_module = op.origin.phase == Phase::forward || op.origin.phase == Phase::backward;
  return is_in_module && !is_effect(op.kind) && op.kind != OpKind::checkpoint &&
         op.kind != OpKind::optimization_barrier;
}

class LayerOutliner {
 public:
  LayerOutliner(const ir::Graph& graph, std::size_t least_layers, int least_ops)
      : graph_(graph), least_layers_(least_layers), least_ops_(least_ops) {
    for (const Op& op : graph.ops()) {
      is_key_.push_back(makes_key(op));
      is_open_.push_back(can_be_outlined(op));
    }
  }

  ir::Graph run() {
    for (int depth = 1;; ++depth) {
      const std::vector<ModuleCall> calls = calls_at(depth);
      if (calls.empty()) break;
      outline_alike(calls);
    }
    return replacements_.empty() ? graph_ : rewritten();
  }

 private:
  struct Replacement {
    int end;
    Op call;
    std::vector<Value> results;
  };

  // Random keys are counted up from an input. That stays outside, as for a pure module, so that no
  // layer has to save the key that it hands on.
  bool makes_key(const Op& op) const {
    if (op.kind != OpKind::constant && op.kind != OpKind::add) return false;
    const auto is_key = [&](Value x) {
      return graph_.position(x) < 0 || is_key_[graph_.position(x)];
    };
    return graph_.type(op.result()) == ir::Type{DType::i64, {}} &&
           std::ranges::all_of(op.operands, is_key);
  }

  // Visits its ops, but for those that make keys.
  void for_each_in(Span span, const auto& visit) const {
    for (int position = span.begin; position < span.end; ++position) {
      if (!is_key_[position]) visit(graph_.ops()[position]);
    }
  }

  // The backward pass meets the calls of one module in the opposite order. Any other pairing would
  // be right as well, since a gradient's body only repeats forward ops that came before it.
  std::vector<ModuleCall> calls_at(int depth) const {
    std::vector<ModuleCall> calls;
    std::map<std::string_view, std::vector<std::size_t>> waiting;
    for (Span span; span.end < std::ssize(graph_.ops());) {
      span = {span.end, span.end + 1};
      const ir::Origin& first = graph_.ops()[span.begin].origin;
      const std::string_view scope = is_open_[span.begin] ? outer_scope(first.scope, depth) : "";
      if (scope.empty()) continue;
      while (continues(span.end, scope, first.phase)) ++span.end;
      std::vector<std::size_t>& earlier = waiting[scope];
      if (first.phase == Phase::forward) {
        earlier.push_back(calls.size());
        calls.push_back({scope, span});
      } else if (!earlier.empty()) {
        calls[earlier.back()].backward = span;
        earlier.pop_back();
      }
    }
    std::erase_if(calls, [&](const ModuleCall& call) {
      return call.forward.size() + call.backward.size() < least_ops_;
    });
    return calls;
  }

  bool continues(int position, std::string_view scope, Phase phase) const {
    if (position == std::ssize(graph_.ops()) || !is_open_[position]) return false;
    const ir::Origin& origin = graph_.ops()[position].origin;
    return origin.phase == phase && origin.scope.starts_with(scope) &&
           (origin.scope.size() == scope.size() || origin.scope[scope.size()] == '.');
  }

  void outline_alike(std::span<const ModuleCall> calls) {
    std::map<std::pair<int, int>, std::size_t> of_size;
    for (const ModuleCall& call : calls) ++of_size[{call.forward.size(), call.backward.size()}];
    std::map<Hash, std::vector<std::pair<const ModuleCall*, Boundary>>> alike;
    for (const ModuleCall& call : calls) {
      if (of_size[{call.forward.size(), call.backward.size()}] < least_layers_) continue;
      Boundary boundary = boundary_of(call);
      if (boundary.results.empty() || (call.backward.size() > 0 && boundary.gradients.empty()))
        continue;
      alike[boundary.signature].emplace_back(&call, std::move(boundary));
    }
    for (const auto& [signature, layers] : alike) {
      if (layers.size() < least_layers_) continue;
      const auto& [first, its_boundary] = layers.front();
      const ir::BodyPtr forward = body_of(*first, its_boundary, Phase::forward);
      const ir::BodyPtr backward =
          first->backward.size() > 0 ? body_of(*first, its_boundary, Phase::backward) : nullptr;
      for (const auto& [call, boundary] : layers) {
        replace(*call, boundary, Phase::forward, forward);
        if (backward) replace(*call, boundary, Phase::backward, backward);
      }
    }
  }

  Boundary boundary_of(const ModuleCall& call) {
    if (uses_.empty()) {
      uses_ = count_uses(graph_);
      local_.assign(graph_.value_count(), ir::kNoValue);
    }
    Boundary boundary;
    Hasher hasher;
    // The values in the order in which the ops meet them, and how often those use each.
    std::vector<std::pair<Value, int>> met;
    const auto meet = [&](Value value) {
      local_[value] = static_cast<Value>(met.size());
      met.emplace_back(value, 0);
    };
    for (const Span span : {call.forward, call.backward}) {
      boundary.forward_operands = boundary.operands.size();
      for_each_in(span, [&](const Op& op) {
        hash_but_for_operands(hasher, op, call.scope);
        for (const Value operand : op.operands) {
          if (local_[operand] == ir::kNoValue) {
            meet(boundary.operands.emplace_back(operand));
            hasher.add(graph_.type(operand).dtype);
            hasher.add(graph_.type(operand).shape);
          }
          hasher.add(local_[operand]);
          ++met[local_[operand]].second;
        }
        std::ranges::for_each(op.results, meet);
      });
    }
    for (const auto& [value, uses] : met) {
      const auto is_made_in = [&, position = graph_.position(value)](Span span) {
        return span.begin <= position && position < span.end && !is_key_[position];
      };
      const bool is_forward = is_made_in(call.forward);
      if ((is_forward || is_made_in(call.backward)) && uses < uses_[value]) {
        (is_forward ? boundary.results : boundary.gradients).push_back(value);
        hasher.add(local_[value]);
      }
      local_[value] = ir::kNoValue;
    }
    boundary.signature = hasher.finish();
    return boundary;
  }

  static void hash_but_for_operands(Hasher& hasher, const Op& op, std::string_view scope) {
    hasher.add(op.kind);
    hasher.add(op.operands.size());
    op.attributes.hash_into(hasher);
    hasher.add(op.no_grad);
    if (op.body) {
      hasher.add(op.body->hash);
      hasher.add(op.body->origins);
    }
    hasher.add(op.origin.scope.substr(scope.size()));
    hash_into(hasher, ir::Origin{{}, op.origin.file, op.origin.line, op.origin.phase});
  }

  static std::span<const Value> operands_in(Phase phase, const Boundary& boundary) {
    const std::span<const Value> all = boundary.operands;
    return phase == Phase::forward ? all.first(boundary.forward_operands) : all;
  }

  ir::BodyPtr body_of(const ModuleCall& call, const Boundary& boundary, Phase phase) const {
    ir::Graph body;
    std::vector<Value> inside(graph_.value_count(), ir::kNoValue);
    for (const Value operand : operands_in(phase, boundary))
      inside[operand] = body.add_input(graph_, operand);
    for (const Span span : {call.forward, phase == Phase::backward ? call.backward : Span()}) {
      for_each_in(span, [&](const Op& op) {
        Op copy = with_operands_mapped(op, inside);
        copy.origin = relative_to({.scope = call.scope}, op.origin);
        const Op& added = body.add(std::move(copy), graph_);
        for (std::size_t i = 0; i < op.results.size(); ++i)
          inside[op.results[i]] = added.results[i];
      });
    }
    body.set_outputs(
        mapped(phase == Phase::forward ? boundary.results : boundary.gradients, inside));
    return make_body(std::move(body));
  }

  void replace(const ModuleCall& call, const Boundary& boundary, Phase phase, ir::BodyPtr body) {
    const bool is_forward = phase == Phase::forward;
    const Span span = is_forward ? call.forward : call.backward;
    const std::span<const Value> operands = operands_in(phase, boundary);
    std::fill(is_open_.begin() + span.begin, is_open_.begin() + span.end, false);
    replacements_[span.begin] = {.end = span.end,
                                 .call = {.kind = OpKind::call,
                                          .operands = {operands.begin(), operands.end()},
                                          .origin = {ir::intern(call.scope), {}, 0, phase},
                                          .body = std::move(body)},
                                 .results = is_forward ? boundary.results : boundary.gradients};
  }

  ir::Graph rewritten() const {
    Rewriter out(graph_);
    for (std::size_t i = 0; i < is_key_.size(); ++i) {
      if (is_key_[i]) out.keep(graph_.ops()[i]);
    }
    int position = 0;
    const auto keep_until = [&](int end) {
      for_each_in({position, end}, [&](const Op& op) { out.keep(op); });
    };
    for (const auto& [begin, replacement] : replacements_) {
      keep_until(begin);
      const Op& added = out.graph().add(out.translate(replacement.call));
      for (std::size_t i = 0; i < added.results.size(); ++i)
        out.bind(replacement.results[i], added.results[i]);
      position = replacement.end;
    }
    keep_until(static_cast<int>(graph_.ops().size()));
    return out.finish();
  }

  const ir::Graph& graph_;
  std::size_t least_layers_;
  int least_ops_;
  // For each op: whether it makes a key, and whether it may still become part of a call.
  std::vector<bool> is_key_;
  std::vector<bool> is_open_;
  // By the position of the first op that each replaces.
  std::map<int, Replacement> replacements_;
  std::vector<int> uses_;
  // The number that each value has in the call whose boundary is being found.
  std::vector<Value> local_;
};

}  // namespace

ir::Graph outline_layers(const ir::Graph& graph, std::size_t least_layers, int least_ops) {
  return LayerOutliner(graph, least_layers, least_ops).run();
}

}  // namespace gradatim::passes
