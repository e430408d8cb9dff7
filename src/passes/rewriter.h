// What every pass needs in order to build one graph from another.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A new graph with the inputs of an old one, and a map from old values to new.
class Rewriter {
 public:
  explicit Rewriter(const ir::Graph& source);

  ir::Graph& graph() { return graph_; }

  // The new value that stands for `old`, or kNoValue if there is none yet.
  ir::Value operator[](ir::Value old) const { return map_[old]; }
  void bind(ir::Value old, ir::Value replacement) { map_[old] = replacement; }

  // An old op with new operands.
  ir::Op translate(const ir::Op& old) const;
  // Adds `replacement`, whose results stand for those of `old`.
  void replace(const ir::Op& old, ir::Op replacement);
  void keep(const ir::Op& old) { replace(old, translate(old)); }

  ir::Graph finish();

 private:
  const ir::Graph& source_;
  ir::Graph graph_;
  std::vector<ir::Value> map_;
};

// How often each value is an operand or an output.
std::vector<int> count_uses(const ir::Graph& graph);

}  // namespace gradatim::passes
