// What recording a step and recording a body have in common.
#pragma once

#include <unordered_map>

#include "tensor/context.h"
#include "tensor/escape_checker.h"

namespace gradatim::detail {

// While it is active, it tracks each node that this thread makes. It holds the effects and the
// placeholders for outside values, and can tell which recorded tensors escaped.
class Tracer {
 public:
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  // Nodes from this one on were made inside.
  Id first_node() const { return first_node_; }

  // Ops that have no result and run all the same: checks and prints, in order.
  const std::vector<Tensor>& effects() const { return effects_; }
  void add_effect(Tensor op) { effects_.push_back(std::move(op)); }

  // The recorded tensors that anything holds but this tracer and `known`, oldest first.
  std::vector<Escape> escapes(std::vector<const Tensor*> known) const;

 protected:
  Tracer();
  ~Tracer() { deactivate(); }

  // `outside` is the id of a value or of a slot. Null if it has no placeholder.
  const Tensor* find_placeholder(Id outside) const;
  // The first placeholder for an id stays.
  void add_placeholder(Id outside, const Tensor& placeholder);

  // A context in which new nodes belong to this tracer, even while another one is nested in it.
  Context own_context();
  // Stops listening, and drops the placeholders and the effects. `escapes` still works.
  void deactivate();

 private:
  Id first_node_ = next_id();
  EscapeChecker escape_checker_;
  EscapeChecker* outer_escape_checker_;
  bool is_active_ = true;
  std::unordered_map<Id, Tensor> placeholders_;
  std::vector<Tensor> effects_;
};

}  // namespace gradatim::detail
