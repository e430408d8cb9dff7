#include "passes/fusion/fuse.h"

#include <algorithm>
#include <map>

#include "passes/core/rewriter.h"
#include "passes/fusion/grouping.h"
#include "passes/fusion/merging.h"
#include "passes/fusion/repeating.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

class Fuser {
 public:
  Fuser(const ir::Graph& graph, std::vector<Group> groups)
      : graph_(graph),
        out_(graph),
        groups_(std::move(groups)),
        group_of_(graph.value_count()),
        escapes_(graph.value_count()) {}

  ir::Graph run() {
    std::vector<const Group*> starting(graph_.ops().size());
    for (const Group& group : groups_) starting[group.time] = &group;
    find_escapes();

    for (std::size_t position = 0; position < starting.size(); ++position) {
      const Op& op = graph_.ops()[position];
      if (starting[position] != nullptr) {
        add_fusion(*starting[position]);
      } else if (info(op.kind).op_class == ir::OpClass::other && op.kind != OpKind::store) {
        keep(op);
      }
    }
    for (const Op& op : graph_.ops()) {
      if (op.kind == OpKind::store) keep(op);
    }
    for (const Value output : graph_.outputs()) require(output);
    return out_.finish();
  }

 private:
  Value behind_views(Value value) const { return passes::behind_views(graph_, value); }

  void enter(const Group& group) {
    for (const int member : group.members) group_of_[graph_.ops()[member].result()] = &group;
  }

  void find_escapes() {
    for (const Group& group : groups_) {
      enter(group);
      for (const int member : group.members) {
        for (const Value operand : graph_.ops()[member].operands) {
          const Value source = behind_views(operand);
          if (group_of_[source] != &group) escapes_[source] = true;
        }
      }
    }
    for (const Op& op : graph_.ops()) {
      if (info(op.kind).op_class != ir::OpClass::other) continue;
      for (const Value operand : op.operands) escapes_[behind_views(operand)] = true;
    }
    for (const Value output : graph_.outputs()) escapes_[behind_views(output)] = true;
  }

  // Adds the views and the constant that `value` still waits for.
  Value require(Value value) {
    std::vector<const Op*> missing;
    for (Value next = value; out_[next] == ir::kNoValue;) {
      const Op* op = missing.emplace_back(graph_.producer(next));
      if (op->operands.empty()) break;
      next = op->operands[0];
    }
    for (; !missing.empty(); missing.pop_back()) out_.keep(*missing.back());
    return out_[value];
  }

  void keep(const Op& op) {
    for (const Value operand : op.operands) require(operand);
    out_.keep(op);
  }

  void add_fusion(const Group& group) {
    enter(group);
    Op fusion{.kind = OpKind::fusion, .origin = graph_.ops()[group.time].origin};
    ir::Graph body;
    std::map<Value, Value> inside;
    std::vector<const Op*> ops;
    for (const int member : group.members) {
      const Op& op = graph_.ops()[member];
      for (const Value operand : op.operands) {
        if (group_of_[operand] == &group || !inside.emplace(operand, ir::kNoValue).second) continue;
        if (group_of_[behind_views(operand)] == &group) {
          ops.push_back(graph_.producer(operand));
        } else {
          inside[operand] = body.add_input(graph_.type(operand));
          fusion.operands.push_back(require(operand));
        }
      }
      ops.push_back(&op);
    }

    std::vector<Value> escaping;
    std::vector<Value> outputs;
    for (const Op* op : ops) {
      Op copy = *op;
      for (Value& operand : copy.operands) operand = inside.at(operand);
      inside[op->result()] = body.add(std::move(copy)).result();
      if (!escapes_[op->result()]) continue;
      escaping.push_back(op->result());
      outputs.push_back(inside[op->result()]);
    }
    body.set_outputs(std::move(outputs));
    fusion.body = make_body(std::move(body));

    const Op& added = out_.graph().add(std::move(fusion));
    for (std::size_t i = 0; i < escaping.size(); ++i) out_.bind(escaping[i], added.results[i]);
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::vector<Group> groups_;
  // The latest group that was entered, of those that compute a value.
  std::vector<const Group*> group_of_;
  // Whether a value is read outside its group.
  std::vector<bool> escapes_;
};

}  // namespace

ir::Graph fuse(const ir::Graph& graph, const FusionLimits& limits) {
  std::vector<Group> groups = group_ops(graph, limits);
  const bool sweeps_columns =
      limits.shares_column_sweeps && std::ranges::any_of(groups, &Group::reduces_columns);
  if (limits.merges_with_producers || sweeps_columns)
    groups = merge_with_producers(graph, std::move(groups), limits);
  if (sweeps_columns) groups = repeat_cheap_members(graph, std::move(groups), limits);
  return Fuser(graph, std::move(groups)).run();
}

}  // namespace gradatim::passes
