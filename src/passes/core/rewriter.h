// What every pass needs in order to build one graph from another.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"
#include "passes/core/builder.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// A new graph with the inputs of an old one, and a map from old values to new. Nothing is built
// while the ops are kept as they are, so a pass that changes none returns the old graph.
class Rewriter {
 public:
  explicit Rewriter(const ir::Graph& source);

  ir::Graph& graph();

  // The new value that stands for `old`, or kNoValue if there is none yet.
  ir::Value operator[](ir::Value old) const { return map_[old]; }
  void bind(ir::Value old, ir::Value replacement) { map_[old] = replacement; }

  void bind(const ir::Op& old, std::span<const ir::Value> replacements);

  // An old op with new operands.
  ir::Op translate(const ir::Op& old) const;
  // Adds `replacement`, whose results stand for those of `old`.
  void replace(const ir::Op& old, ir::Op replacement);
  void keep(const ir::Op& old);

  ir::Graph finish();

 private:
  // Whether `old` would come next in a graph that is the source so far.
  bool is_next(const ir::Op& old) const;
  void pass_over(const ir::Op& old);

  const ir::Graph& source_;
  // Until there is one, the new graph is the source's first `passed_` ops.
  std::optional<ir::Graph> graph_;
  std::size_t passed_ = 0;
  std::vector<ir::Value> map_;
};

// Runs a pass on the body of each loop, the innermost first.
ir::Graph in_bodies(const Pass& pass, const ir::Graph& graph);
// Runs it on the bodies, and then on the graph itself.
ir::Graph everywhere(const Pass& pass, const ir::Graph& graph);

// Adds the ops that stand for a scan, and returns what stands for its results.
using ScanRule = std::function<std::vector<ir::Value>(Builder& out, const ir::Scan& scan)>;

// Applies the rule to the graph's own scans.
ir::Graph rewrite_scans(const ir::Graph& graph, const ScanRule& rule);

// A copy in which every op has this origin, in the bodies of loops too.
ir::Graph with_origin(const ir::Graph& graph, const ir::Origin& origin);

bool has_loops(const ir::Graph& graph);

// The value that `value` is a view of, or else itself.
ir::Value behind_views(const ir::Graph& graph, ir::Value value);

bool is_zero(const ir::Graph& graph, ir::Value value);

// Whether views can cut the scan into chunks or rows. They cannot if one of its xs is a stack,
// if a value has no room for two more axes, or if it has exchanges, whose order must stay.
bool can_be_cut(const ir::Graph& graph, const ir::Scan& scan);

// How often each value is an operand or an output.
std::vector<int> count_uses(const ir::Graph& graph);

}  // namespace gradatim::passes
