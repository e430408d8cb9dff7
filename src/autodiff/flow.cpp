#include "autodiff/flow.h"

#include "autodiff/rules.h"
#include "tensor/pure_body.h"

namespace gradatim::detail {
namespace {

constexpr std::size_t kMaxSources = 4096;

// What one result of a call or a scan was computed from, among the values of its body.
std::unordered_set<Id> sources_in_body(const Node& node, std::size_t result,
                                       NoGradOps no_grad_ops) {
  const PureBody& body = *node.pure_body;
  std::unordered_set<Id> sources = sources_of({body.outputs[result]}, no_grad_ops);
  if (is_call(node)) return sources;
  const auto carries = static_cast<std::size_t>(node.attributes.integer("carries"));
  // A scan of no steps returns the carries that it got.
  if (result < carries && node.attributes.integer("length") == 0)
    return {id_of(body.inputs[result])};
  // A carry comes from the step before. Each round finds another one, or is the last.
  for (std::size_t known = 0; known < sources.size();) {
    known = sources.size();
    std::vector<Tensor> earlier;
    for (std::size_t i = 0; i < carries; ++i) {
      if (sources.contains(id_of(body.inputs[i]))) earlier.push_back(body.outputs[i]);
    }
    sources.merge(sources_of(std::move(earlier), no_grad_ops));
  }
  return sources;
}

}  // namespace

bool passes_gradient(const Node& node) {
  if (node.no_grad) return false;
  if (node.role != Role::op) return node.role == Role::custom;
  return node.body || node.kind == ir::OpKind::optimization_barrier ||
         rule_for(node.kind) != nullptr;
}

Ancestry gradient_reach(const std::vector<Tensor>& outputs, Id oldest) {
  std::vector<Node*> roots;
  for (const Tensor& output : outputs) {
    if (is_floating(output.dtype())) roots.push_back(&node_of(output));
  }
  return {roots, [&](const Node& node, auto& visit) {
            if (node.id < oldest || !passes_gradient(node)) return;
            for (const Tensor& input : node.inputs) {
              if (is_floating(input.dtype())) visit(node_of(input));
            }
          }};
}

std::vector<Id> ids_reached(const std::vector<Tensor>& outputs) {
  std::vector<Id> ids;
  const Ancestry reach = gradient_reach(outputs, 0);
  for (const Node* node : reach.nodes()) {
    if (node->role == Role::snapshot) ids.push_back(node->slot);
    for (std::size_t i = 0; i < node->types.size(); ++i) ids.push_back(node->id + i);
  }
  return ids;
}

std::unordered_set<Id> sources_of(std::vector<Tensor> outputs, NoGradOps no_grad_ops) {
  std::unordered_set<Id> sources;
  std::vector<Tensor> pending = std::move(outputs);
  while (!pending.empty()) {
    const Tensor x = std::move(pending.back());
    pending.pop_back();
    if (!sources.insert(id_of(x)).second) continue;
    const Node& node = node_of(x);
    if (node.role == Role::snapshot) {
      sources.insert(node.slot);
    } else if (node.no_grad && no_grad_ops == NoGradOps::skip) {
      continue;
    } else if (node.pure_body) {
      const PureBody& body = *node.pure_body;
      const auto inside = sources_in_body(node, Access::result(x), no_grad_ops);
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (inside.contains(id_of(body.inputs[i]))) pending.push_back(node.inputs[i]);
      }
    } else {
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    }
  }
  return sources;
}

std::shared_ptr<const Provenance> provenance_of(const std::vector<Tensor>& results, Id first_node) {
  auto provenance = std::make_shared<Provenance>();
  std::vector<Id>& sources = provenance->sources;
  const Ancestry reach = gradient_reach(results, 0);
  for (const Node* node : reach.nodes()) {
    if (node->role == Role::snapshot) sources.push_back(node->slot);
    if (node->id >= first_node) continue;
    for (std::size_t i = 0; i < node->types.size(); ++i) sources.push_back(node->id + i);
    if (const auto& earlier = node->provenance) {
      sources.insert(sources.end(), earlier->sources.begin(), earlier->sources.end());
      provenance->horizon = std::max(provenance->horizon, earlier->horizon);
    }
  }
  std::ranges::sort(sources);
  sources.erase(std::ranges::unique(sources).begin(), sources.end());
  if (sources.size() > kMaxSources) {
    sources.erase(sources.begin(), sources.end() - kMaxSources);
    provenance->horizon = std::max(provenance->horizon, sources.front());
  }
  return provenance;
}

}  // namespace gradatim::detail
