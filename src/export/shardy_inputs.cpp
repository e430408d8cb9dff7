#include "export/shardy_inputs.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/scan.h"

namespace gradatim::stablehlo {
namespace {

using ir::OpKind;

// A value of the step, as if all bodies were inlined.
using Node = std::size_t;
using Nodes = std::vector<Node>;
// Stands for constants and broadcasts. One may serve many parameters, and must not join them.
constexpr Node kFiller = 0;

bool is_for_devices(const ir::Op& op) {
  return op.kind == OpKind::mark_sharding && ir::Marking::of(op.attributes).devices() > 1;
}

bool has_marks(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const ir::Op& op) {
    return op.body ? has_marks(op.body->graph) : is_for_devices(op);
  });
}

class Joins {
 public:
  // Returns the nodes of its inputs.
  Nodes add(const StepGraph& part) {
    Nodes inputs;
    for (std::size_t i = 0; i < part.graph->inputs().size(); ++i) {
      const bool is_state = i < part.inputs.size() && part.inputs[i].kind != TensorKind::user_input;
      inputs.push_back(is_state ? state_.try_emplace(part.inputs[i].name, fresh()).first->second
                                : fresh());
    }
    walk(*part.graph, inputs);
    return inputs;
  }

  // Breadth first, from all the marks at once.
  void propagate_marks() {
    for (std::size_t next = 0; next < marked_.size(); ++next) {
      const Node from = marked_[next];
      for (const auto [to, axes_gained] : edges_[from]) {
        if (markings_.contains(to)) continue;
        ir::Marking marking = markings_.at(from);
        if (axes_gained > 0) marking.spec.emplace(marking.spec.begin());
        if (axes_gained < 0) marking.spec.erase(marking.spec.begin());
        mark(to, std::move(marking));
      }
    }
  }

  ir::Marking marking_of(Node node, std::size_t rank) const {
    const auto found = markings_.find(node);
    return found != markings_.end() ? found->second
                                    : ir::Marking{first_.mesh, decltype(first_.spec)(rank)};
  }

 private:
  struct Edge {
    Node to;
    // How the rank changes: by 1 from one step of a scan to all its steps, and by -1 the other way.
    int axes_gained;
  };

  Node fresh() {
    edges_.emplace_back();
    return edges_.size() - 1;
  }

  void join(Node a, Node b, int axes_gained = 0) {
    if (a == kFiller || b == kFiller) return;
    edges_[a].push_back({b, axes_gained});
    edges_[b].push_back({a, -axes_gained});
  }

  Node joined(const Nodes& operands, int axes_gained = 0) {
    if (std::ranges::all_of(operands, [](Node x) { return x == kFiller; })) return kFiller;
    const Node result = fresh();
    for (const Node operand : operands) join(operand, result, axes_gained);
    return result;
  }

  void mark(Node node, ir::Marking marking) {
    if (markings_.emplace(node, std::move(marking)).second) marked_.push_back(node);
  }

  Nodes walk(const ir::Graph& graph, const Nodes& inputs) {
    Nodes nodes(graph.value_count());
    const auto pick = [&](const std::vector<ir::Value>& values) {
      Nodes picked;
      for (const ir::Value value : values) picked.push_back(nodes[value]);
      return picked;
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) nodes[graph.inputs()[i]] = inputs[i];
    for (const ir::Op& op : graph.ops()) {
      const Nodes results = visit(op, pick(op.operands));
      for (std::size_t i = 0; i < op.results.size(); ++i) nodes[op.results[i]] = results[i];
    }
    return pick(graph.outputs());
  }

  Nodes visit(const ir::Op& op, const Nodes& operands) {
    if (is_for_devices(op)) return {visit_mark(op, operands[0])};
    if (info(op.kind).op_class == ir::OpClass::pointwise) return {joined(operands)};
    switch (op.kind) {
      case OpKind::constant:
      case OpKind::iota:
      case OpKind::broadcast: return {kFiller};
      case OpKind::mark_sharding:
      case OpKind::stop_gradient:
      case OpKind::redirect_gradient:
      case OpKind::optimization_barrier: return operands;
      case OpKind::store: join(operands[0], operands[1]); return {};
      case OpKind::stack: return {joined(operands, 1)};
      case OpKind::scan: return visit_scan(ir::Scan::of(op), operands);
      default: return op.body ? walk(op.body->graph, operands) : Nodes{fresh()};
    }
  }

  Node visit_mark(const ir::Op& op, Node operand) {
    const ir::Marking marking = ir::Marking::of(op.attributes);
    if (first_.mesh.empty()) first_ = marking;
    if (marking.devices() != first_.devices()) {
      fail(
          "mark_sharding: the mesh ({}) has {} devices, but an earlier one has {}; a step's meshes "
          "must all have the same devices\n  {}",
          op.attributes.text("mesh"), marking.devices(), first_.devices(), describe(op.origin));
    }
    const Node result = fresh();
    if (operand != kFiller) mark(operand, marking);
    mark(result, marking);
    return result;
  }

  Nodes visit_scan(const ir::Scan& scan, Nodes inputs) {
    const std::size_t carries = scan.operands.carries.size();
    for (std::size_t i = carries; i < carries + scan.operands.xs.size(); ++i)
      inputs[i] = joined({inputs[i]}, -1);
    Nodes results = walk(scan.graph(), inputs);
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = i < carries ? joined({inputs[i], results[i]}) : joined({results[i]}, 1);
    return results;
  }

  // By node. The filler has none.
  std::vector<std::vector<Edge>> edges_{1};
  std::map<std::string, Node> state_;
  ir::Marking first_;
  std::map<Node, ir::Marking> markings_;
  // In the order in which they got their marking.
  Nodes marked_;
};

}  // namespace

std::vector<ir::Marking> mark_inputs(std::span<const StepGraph> step, std::size_t graph) {
  if (std::ranges::none_of(step, [](const StepGraph& part) { return has_marks(*part.graph); }))
    return {};
  Joins joins;
  std::vector<Nodes> inputs;
  for (const StepGraph& part : step) inputs.push_back(joins.add(part));
  joins.propagate_marks();

  const ir::Graph& chosen = *step[graph].graph;
  std::vector<ir::Marking> markings;
  for (std::size_t i = 0; i < chosen.inputs().size(); ++i)
    markings.push_back(joins.marking_of(inputs[graph][i], chosen.type(chosen.inputs()[i]).rank()));
  return markings;
}

}  // namespace gradatim::stablehlo
