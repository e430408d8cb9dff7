#pragma once

#include "passes/core/builder.h"

namespace gradatim::passes {

// Runs ops of a scan's body outside the loop, each as one op on the values of all the steps.
class AllSteps {
 public:
  // Knows the scan's xs and consts to begin with.
  AllSteps(Builder& out, const ir::Scan& scan);

  static bool can_run(const ir::Op& op);
  // Whether each value of the body can be had before the loop.
  static std::vector<bool> needs_no_carry(const ir::Scan& scan);

  // Says what holds the steps of a value of the body.
  void bind(ir::Value value, ir::Value steps) { stacked_[value] = steps; }
  // Its operands must have been bound or run.
  void run(const ir::Op& op);
  // Of the graph outside: a value's steps along a first axis, and their sum.
  ir::Value stacked(ir::Value value);
  ir::Value summed(ir::Value value);

 private:
  bool varies(ir::Value value) const { return stacked_[value] != ir::kNoValue; }
  ir::Value fixed(ir::Value value);
  ir::Value add(const ir::Op& like, const std::vector<ir::Value>& operands,
                ir::Attributes attributes);
  ir::Value product(const ir::Op& op, bool sums_steps);

  Builder& out_;
  const ir::Graph& body_;
  std::int64_t length_;
  std::vector<ir::Value> stacked_;
  std::vector<ir::Value> fixed_;
  std::vector<ir::Value> sums_;
  std::vector<bool> was_run_;
};

}  // namespace gradatim::passes
