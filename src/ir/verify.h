#pragma once

#include <vector>

#include "ir/graph.h"

namespace gradatim::ir {

// Throws an Error that shows the offending op unless the graph is well formed. Beyond the shape
// rules, which Graph::add applies: outputs exist, stores write distinct inputs, bodies hold no
// effect, and no op but a composite has an attribute that it does not use.
void verify(const Graph& graph);

// Those rules for the ops of one graph, taken in order. It does not look into their bodies.
class OpVerifier {
 public:
  explicit OpVerifier(bool in_body) : in_body_(in_body) {}

  // Throws an Error that names the rule that `op` breaks.
  void check(const Graph& graph, const Op& op);

 private:
  bool in_body_;
  std::vector<bool> is_stored_;
};

}  // namespace gradatim::ir
