// Finds recorded tensors that the user's code has kept when it should not have.
#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

// A recorded tensor that outlives its recording.
struct Escape {
  ir::Origin origin;
  // Whether it is computed from borrowed memory.
  bool borrows;
};

// The nodes made during one recording.
class EscapeChecker {
 public:
  void add(const std::shared_ptr<Node>& node) { nodes_.emplace_back(node); }

  // Those that are held by anything but one another and `known`, oldest first.
  // Plain data does not count.
  std::vector<Escape> escapes(const std::vector<const Tensor*>& known) const;

  // Stops tracking the nodes that were added so far.
  void forget() { nodes_.clear(); }

 private:
  std::vector<std::weak_ptr<Node>> nodes_;
};

}  // namespace gradatim::detail
