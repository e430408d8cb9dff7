#include "passes/sharding/sharder.h"

#include "base/dtype.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// Making a value batch-sharded recurses into its operands. Past this depth the replicated value is
// sliced instead.
constexpr int kMaxRemakingDepth = 200;
// A sum of so few elements takes one exchange in place of two.
constexpr std::int64_t kFewElements = 64;

}  // namespace

Sharder::Sharder(const ir::Graph& graph, int ranks, std::span<const Input> inputs,
                 const Options& options)
    : graph_(graph),
      ranks_(ranks),
      options_(options),
      uses_(count_uses(graph)),
      values_(graph.value_count()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value input = graph.inputs()[i];
    const auto& [layout, is_state] = inputs[i];
    define(input, layout, out_.add_input(local_type(graph.type(input), layout, ranks)));
    values_[input].is_state = is_state;
  }
  for (const ir::Op& op : graph.ops()) {
    origin_ = op.origin;
    visit(op);
  }
}

ir::Graph Sharder::finish(std::span<const Layout> outputs) && {
  std::vector<Value> forms;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (const ir::Op* op = graph_.producer(graph_.outputs()[i])) origin_ = op->origin;
    forms.push_back(get(graph_.outputs()[i], outputs[i]));
  }
  out_.set_outputs(std::move(forms));
  return std::move(out_);
}

void Sharder::define(Value value, const Layout& home, Value form) {
  has_batch_ |= home.is_batch_sharded();
  values_[value].home = home;
  values_[value].forms[home] = form;
}

Value Sharder::get(Value value, const Layout& layout) {
  std::map<Layout, Value>& forms = values_[value].forms;
  if (const auto found = forms.find(layout); found != forms.end()) return found->second;
  ++depth_;
  const Value form = convert(value, layout);
  --depth_;
  return forms[layout] = form;
}

Value Sharder::convert(Value value, const Layout& layout) {
  const Layout from = home(value);
  if (from.is_partial() && (layout.is_replicated() || layout == Layout::flat_sharded()))
    return from_partial(value, layout);
  if (layout.is_replicated()) return gathered(value);
  if (const std::optional<Value> made = made_in(value, layout)) return *made;
  const Value whole = get(value, {});
  return layout.is_partial() ? builder(origin_).as_partial(whole)
                             : builder(origin_).own_shard(whole, layout);
}

// A bf16 weight travels as it is stored, and its product can then widen it a block at a time.
Value Sharder::gathered(Value value) {
  const ir::Op* op = graph_.producer(value);
  if (op != nullptr && op->kind == OpKind::convert && is_half(graph_.type(op->operands[0]).dtype) &&
      !is_half(graph_.type(value).dtype)) {
    return add(*op, std::vector<Layout>(1), {});
  }
  return builder(origin_).gather(get(value, home(value)), graph_.type(value), home(value));
}

Value Sharder::from_partial(Value value, const Layout& layout) {
  const ir::Op* maker = graph_.producer(value);
  RankBuilder there = builder(maker != nullptr ? maker->origin : origin_);
  const Value term = get(value, Layout::partial());
  if (layout.is_flat_sharded()) return there.scatter(term);
  const ir::Type& type = graph_.type(value);
  if (type.numel() <= kFewElements) return there.combine(term, OpKind::reduce_sum);
  return builder(origin_).gather(get(value, Layout::flat_sharded()), type, Layout::flat_sharded());
}

// Runs the value's op again, on only this rank's shard.
std::optional<Value> Sharder::made_in(Value value, const Layout& layout) {
  if (!layout.is_sharded() || !values_[value].is_repeated || depth_ > kMaxRemakingDepth)
    return std::nullopt;
  const ir::Op& op = *graph_.producer(value);
  if (op.kind == OpKind::constant) return add(op, {}, layout);
  const ir::Type& type = graph_.type(value);
  if (layout.is_flat_sharded()) {
    const Value element = behind_views(graph_, value);
    if (graph_.type(element).numel() != 1) return std::nullopt;
    const Value one = get(element, {});
    return builder(op.origin).splat(one, local_type(type, layout, ranks_).shape);
  }
  if (op.kind == OpKind::reshape) {
    const auto before =
        reshaped_layout(layout, type.shape, graph_.type(op.operands[0]).shape, ranks_);
    return before ? std::optional(add(op, {&*before, 1}, layout)) : std::nullopt;
  }
  const std::optional<AxisLabels> labels = label_axes(graph_, op);
  if (!labels || labels->result[layout.axis] == AxisLabels::kNone) return std::nullopt;
  return add_batch_sharded(op, *labels, labels->result[layout.axis], layout.outer);
}

// Whether all its elements are one number, which every rank has.
bool Sharder::is_uniform(Value value) const {
  const Value source = behind_views(graph_, value);
  const ir::Op* op = graph_.producer(source);
  return home(value).is_replicated() &&
         (graph_.type(source).numel() == 1 || (op != nullptr && op->kind == OpKind::constant));
}

Value Sharder::add(const ir::Op& op, std::span<const Layout> operands, const Layout& result) {
  ir::Op local{op.kind, {}, op.attributes, op.origin};
  for (std::size_t i = 0; i < operands.size(); ++i)
    local.operands.push_back(get(op.operands[i], operands[i]));
  if (op.kind == OpKind::mark_sharding) return local.operands[0];
  const ir::Type& type = graph_.type(op.result());
  if (local.attributes.find("shape") != nullptr)
    local.attributes.set("shape", local_type(type, result, ranks_).shape);
  if (result.is_batch_sharded() && op.kind == OpKind::iota) {
    return builder(op.origin).positions(type.shape, result,
                                        static_cast<int>(op.attributes.integer("axis")));
  }
  if (result.is_batch_sharded() && op.kind == OpKind::random && operands.size() == 1)
    local.operands.push_back(builder(op.origin).indices(type.shape, result));
  return out_.add(std::move(local)).result();
}

// Adds the op with every axis that has this label batch-sharded.
Value Sharder::add_batch_sharded(const ir::Op& op, const AxisLabels& labels, int label,
                                 std::int64_t outer) {
  const auto layout_of = [&](const std::vector<int>& axes) {
    const int axis = axis_with(axes, label);
    return axis < 0 ? Layout{} : Layout::batch_sharded(axis, outer);
  };
  std::vector<Layout> operands;
  for (const std::vector<int>& axes : labels.operands) operands.push_back(layout_of(axes));
  // Each rank adds its own updates, and the table must be counted once.
  if (op.kind == OpKind::scatter_add && operands[0].is_replicated())
    operands[0] = Layout::partial();
  return add(op, operands, layout_of(labels.result));
}

}  // namespace gradatim::passes
