// A step's recording, kept in a form that serves later calls: for `record_once`, and for export.
#pragma once

#include "compile/trace/history_check.h"
#include "compile/trace/recording.h"

namespace gradatim::detail {

class Replay {
 public:
  Replay(Invocation& invocation, const Leaves& arguments, const Trace::Options& options);

  // Calls with equal keys can share a replay.
  static Hash key(const Invocation& invocation, const Leaves& arguments);

  const StepGraph& step() const { return step_; }
  const std::shared_ptr<const Modes>& modes() const { return modes_; }

  // Whether the gradient of the graph is that of the function.
  bool keeps_gradient() const;
  // Whether the epoch is still that of the recording: see `current_epoch`.
  bool is_current() const { return epoch_ == current_epoch(); }
  // Throws if another recording of the same call differs.
  void check_against(const Replay& again) const;
  // Throws if a gradient in the step depends on how these arguments were computed.
  void check_history(const std::vector<Lineage>& arguments) const;
  void check_history(const Leaves& arguments) const;

  // What the results of a call with these inputs were computed from.
  std::shared_ptr<const Provenance> provenance(const std::vector<Tensor>& inputs) const;
  // Leaves the function's result in `invocation`, with these tensors in it.
  void set_result(Invocation& invocation, std::span<const Tensor> results) const;

 private:
  std::optional<std::string> difference(const Replay& again) const;

  StepGraph step_;
  std::shared_ptr<const Modes> modes_;
  // The inputs that a gradient of the results would reach.
  std::vector<std::size_t> differentiable_;
  std::vector<HistoryCheck> history_checks_;
  std::any result_;
  Hash result_signature_;
  std::string_view purpose_;
  bool has_custom_rule_ = false;
  std::uint64_t epoch_ = 0;
};

}  // namespace gradatim::detail
