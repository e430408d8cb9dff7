// Activity analysis for a scan: which results of each step get a gradient in the plain loop.
#pragma once

#include "autodiff/gates.h"
#include "tensor/pure_body.h"

namespace gradatim::detail {

class ScanActivity {
 public:
  // The scan has at least one step. A cotangent of its results may be undefined.
  ScanActivity(const Node& scan, const std::vector<Tensor>& cotangents);

  // Whether an output of the body is given a cotangent from outside the step, in any step.
  bool is_seeded(std::size_t output) const { return seeded_[output]; }
  // Whether the carry that the scan started with gets a gradient.
  bool reaches_first(std::size_t carry) const { return given_[carry]; }
  // The steps in which an output gets a gradient, be it from outside or through another output.
  StepKinds kinds_of(std::size_t output) const;
  // Tells the gates which of the body's inputs are false in which steps.
  void add_switches(Gates& gates) const;
  // bool[length]: whether the step at each position is of one of these kinds.
  Tensor positions_of(const StepKinds& kinds) const;

 private:
  struct Kind {
    // By output, but for `on`, which is by switch, and `passed_back`, which is by carry.
    std::vector<bool> given, on, reached, passed_back;
  };
  // Consecutive steps of one kind.
  struct Run {
    std::size_t kind;
    std::int64_t count;
  };

  std::size_t kind_for(const std::vector<bool>& given, const std::vector<bool>& on);
  Kind trace(const std::vector<bool>& given, const std::vector<bool>& on) const;

  const PureBody& body_;
  std::size_t carries_;
  bool is_reverse_;
  std::vector<bool> seeded_, given_;
  std::vector<Tensor> switches_;
  std::vector<Kind> kinds_;
  // From the step that ran last to the one that ran first.
  std::vector<Run> runs_;
};

}  // namespace gradatim::detail
