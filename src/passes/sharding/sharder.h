// The walk behind `shard`, over one graph or body.
#pragma once

#include <map>

#include "passes/core/axis_labels.h"
#include "passes/sharding/layouts.h"

namespace gradatim::passes {

// Each value is made in the layout that its operands suggest, its home. A reader that needs another
// layout gets it on demand. So a mask or a constant as large as the whole batch is made only
// batch-sharded, and its replicated form is left dead.
class Sharder {
 public:
  struct Input {
    Layout layout;
    // Whether it is state, or a view of some. A mark on state does not identify the batch.
    bool is_state = false;
  };

  struct Options {
    bool is_body = false;
    // Whether the ranks update shards of the parameters, and so need only shards of the gradients.
    bool scatters_gradients = false;
  };

  // Goes through all the ops.
  Sharder(const ir::Graph& graph, int ranks, std::span<const Input> inputs, const Options& options);

  const Layout& home(ir::Value value) const { return values_[value].home; }
  // Whether any value, in a body too, is batch-sharded.
  bool has_batch() const { return has_batch_; }
  // With each output in this layout.
  ir::Graph finish(std::span<const Layout> outputs) &&;

 private:
  struct Known {
    Layout home;
    std::map<Layout, ir::Value> forms;
    bool is_state = false;
    // Whether every rank runs its op on replicated operands, and so could run it on a shard
    // instead.
    bool is_repeated = false;
  };

  // ---- sharder.cpp: forms on demand
  RankBuilder builder(const ir::Origin& origin) { return {out_, origin, ranks_}; }
  void define(ir::Value value, const Layout& home, ir::Value form);
  ir::Value get(ir::Value value, const Layout& layout);
  ir::Value convert(ir::Value value, const Layout& layout);
  ir::Value gathered(ir::Value value);
  ir::Value from_partial(ir::Value value, const Layout& layout);
  std::optional<ir::Value> made_in(ir::Value value, const Layout& layout);
  bool is_uniform(ir::Value value) const;
  // The op on operands in these layouts, which gives its result in `result`.
  ir::Value add(const ir::Op& op, std::span<const Layout> operands, const Layout& result);
  ir::Value add_batch_sharded(const ir::Op& op, const AxisLabels& labels, int label,
                              std::int64_t outer);

  // ---- shard_ops.cpp: each op's home
  void visit(const ir::Op& op);
  void visit_mark(const ir::Op& op);
  void visit_barrier(const ir::Op& op);
  void visit_batch_sharded(const ir::Op& op, std::size_t first_sharded);
  bool stays_partial(const ir::Op& op);
  bool stays_flat_sharded(const ir::Op& op);
  bool reduces_flat_sharded(const ir::Op& op);
  void define_reduced(const ir::Op& op, ir::Value own);
  [[noreturn]] void refuse(const ir::Op& op) const;

  // ---- shard_bodies.cpp
  void visit_scan(const ir::Op& op);
  std::vector<Input> scan_inputs(const ir::Op& op) const;
  void visit_composite(const ir::Op& op);

  const ir::Graph& graph_;
  int ranks_;
  Options options_;
  std::vector<int> uses_;
  std::vector<Known> values_;
  ir::Graph out_;
  // Of the op being visited.
  ir::Origin origin_;
  int depth_ = 0;
  bool has_batch_ = false;
};

}  // namespace gradatim::passes
