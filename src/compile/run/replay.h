// A step's recording, kept in a form that serves later calls: for `record_once`, and for export.
#pragma once

#include <variant>

#include "compile/trace/history_check.h"
#include "compile/trace/recording.h"

namespace gradatim::detail {

class Replay {
 public:
  // An input is the argument at a position, the value of a state, or a tensor that the function
  // made or captured.
  using Source = std::variant<std::size_t, std::shared_ptr<Slot>, Tensor>;

  Replay(Invocation& invocation, const Leaves& arguments, const Trace::Options& options);

  // Calls with equal keys can share a replay.
  static Hash key(const Invocation& invocation, const Leaves& arguments);

  // The graph, and the hash of its tape.
  const ir::Graph& graph() const { return graph_; }
  const Hash& hash() const { return hash_; }

  // One for each of its inputs.
  const std::vector<Source>& sources() const { return sources_; }
  // Whether the gradient of the graph is that of the function.
  bool keeps_gradient() const;
  // Whether no module's mode has changed since, nor the like.
  bool is_current() const { return epoch_ == current_epoch(); }
  // Throws if another recording of the same call differs.
  void check_against(const Replay& again) const;
  // Throws if a gradient should have gone on into the history of these arguments.
  void check_history(const std::vector<Lineage>& arguments) const;

  std::vector<Tensor> inputs_for(const Leaves& arguments) const;
  // Leaves the result in `invocation`.
  void run(const Executable& executable, Invocation& invocation, Leaves arguments,
           const Storage& workspace, std::span<backends::Time> times) const;

 private:
  std::optional<std::string> difference(const Replay& again) const;

  ir::Graph graph_;
  Hash hash_;
  std::vector<Source> sources_;
  // The inputs that a gradient of the results would reach.
  std::vector<std::size_t> differentiable_;
  std::vector<HistoryCheck> history_checks_;
  std::vector<Launch::Store> stores_;
  std::any result_;
  Hash result_signature_;
  int threads_;
  std::string_view purpose_;
  bool has_custom_rule_ = false;
  std::uint64_t epoch_ = 0;
};

}  // namespace gradatim::detail
