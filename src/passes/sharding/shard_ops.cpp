// The members of Sharder that choose a home for the result of each plain op.
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ir/marking.h"
#include "passes/core/rewriter.h"
#include "passes/core/sums.h"
#include "passes/sharding/sharder.h"

namespace gradatim::passes {
namespace {

using ir::OpClass;
using ir::OpKind;
using ir::Value;

bool is_elementwise(OpKind kind) {
  return info(kind).op_class == OpClass::pointwise || kind == OpKind::stop_gradient;
}

bool is_same_state(OpKind kind) {
  return kind == OpKind::reshape || kind == OpKind::transpose || kind == OpKind::convert ||
         kind == OpKind::stack;
}

// The one dimension that the mark splits over all the ranks, or none if it splits nothing.
std::optional<int> split_dimension(const ir::Op& mark, const Shape& shape, int ranks) {
  const ir::Marking marking = ir::Marking::of(mark.attributes);
  const auto refuse = [&](std::string_view fault) {
    fail("mark_sharding: {} ranks cannot split {} as ({}) over the mesh ({}): {}\n  {}", ranks,
         gradatim::to_string(shape), mark.attributes.text("spec"), mark.attributes.text("mesh"),
         fault, describe(mark.origin));
  };
  if (marking.devices() != ranks) refuse("the mesh must have a device for each rank");
  for (int dimension = 0; dimension < std::ssize(shape); ++dimension) {
    if (marking.ways(dimension) == ranks) return dimension;
    if (marking.ways(dimension) > 1) {
      refuse(
          "over MPI a spec splits one dimension over the whole mesh. Other layouts, such as "
          "tensor-parallel ones, run through XLA: use device=xla");
    }
  }
  return std::nullopt;
}

}  // namespace

void Sharder::visit(const ir::Op& op) {
  if (op.kind == OpKind::mark_sharding) return visit_mark(op);
  if (op.kind == OpKind::optimization_barrier) return visit_barrier(op);
  if (op.kind == OpKind::scan) return visit_scan(op);
  if (op.kind == OpKind::composite) return visit_composite(op);
  if (is_effect(op.kind)) {
    const Layout layout = op.kind == OpKind::store ? home(op.operands[0]) : Layout{};
    ir::Op local = op;
    for (Value& operand : local.operands) operand = get(operand, layout);
    out_.add(std::move(local));
    return;
  }

  Known& result = values_[op.result()];
  result.is_state = is_same_state(op.kind) && values_[op.operands[0]].is_state;
  const auto sharded =
      std::ranges::find_if(op.operands, [&](Value v) { return home(v).is_batch_sharded(); });
  if (sharded != op.operands.end()) return visit_batch_sharded(op, sharded - op.operands.begin());
  if (stays_partial(op) || stays_flat_sharded(op) || reduces_flat_sharded(op)) return;
  define(op.result(), {}, add(op, std::vector<Layout>(op.operands.size()), {}));
  result.is_repeated = true;
}

void Sharder::visit_mark(const ir::Op& op) {
  const Value x = op.operands[0];
  const std::optional<int> dimension = split_dimension(op, graph_.type(x).shape, ranks_);
  const Layout from = home(x);
  // A mark on a gradient changes nothing: its layout follows from the forward marks.
  const bool is_free = op.origin.phase == Phase::backward || from.is_flat_sharded() ||
                       from.is_partial() || values_[x].is_state || graph_.type(x).numel() == 0;
  const Layout wanted = is_free ? from : dimension ? Layout::batch_sharded(*dimension) : Layout{};
  if (from.is_batch_sharded() && (!wanted.is_batch_sharded() || wanted.axis != from.axis))
    refuse(op);
  const Layout layout = from.is_replicated() ? wanted : from;
  define(op.result(), layout, get(x, layout));
  values_[op.result()].is_state = values_[x].is_state;
  values_[op.result()].is_repeated = layout.is_replicated();
}

void Sharder::visit_barrier(const ir::Op& op) {
  ir::Op local = op;
  for (Value& operand : local.operands) operand = get(operand, home(operand));
  const std::vector<Value> results = out_.add(std::move(local)).results;
  for (std::size_t i = 0; i < results.size(); ++i) {
    define(op.results[i], home(op.operands[i]), results[i]);
    values_[op.results[i]].is_state = values_[op.operands[i]].is_state;
  }
}

void Sharder::visit_batch_sharded(const ir::Op& op, std::size_t first_sharded) {
  const Layout rows = home(op.operands[first_sharded]);
  if (op.kind == OpKind::reshape) {
    const auto after = reshaped_layout(rows, graph_.type(op.operands[0]).shape,
                                       graph_.type(op.result()).shape, ranks_);
    if (!after) refuse(op);
    return define(op.result(), *after, add(op, {&rows, 1}, *after));
  }
  const std::optional<AxisLabels> labels = label_axes(graph_, op);
  if (!labels) refuse(op);
  const int label = labels->operands[first_sharded][rows.axis];
  for (std::size_t i = 0; i < op.operands.size(); ++i) {
    const Layout& own = home(op.operands[i]);
    if (!own.is_batch_sharded()) continue;
    if (label == AxisLabels::kNone || labels->operands[i][own.axis] != label ||
        own.outer != rows.outer)
      refuse(op);
  }
  const Value local = add_batch_sharded(op, *labels, label, rows.outer);
  const int axis = axis_with(labels->result, label);
  axis >= 0 ? define(op.result(), Layout::batch_sharded(axis, rows.outer), local)
            : define_reduced(op, local);
}

void Sharder::define_reduced(const ir::Op& op, Value own) {
  if (op.kind == OpKind::reduce_max || op.kind == OpKind::reduce_min)
    return define(op.result(), {}, builder(op.origin).combine(own, op.kind));
  define(op.result(), Layout::partial(), own);
}

// A partial value stays partial through linear ops, so that a tied weight's gradient, or that of
// all a scan's steps, is reduced once. That stops at a value with two readers, which would be
// reduced twice, and at the end of its phase, so that the exchange can overlap the backward pass.
bool Sharder::stays_partial(const ir::Op& op) {
  if (op.kind == OpKind::broadcast || op.kind == OpKind::contract) return false;
  const auto is_term = [&](Value value) { return home(value).is_partial(); };
  const auto may_wait = [&](Value value) {
    return !is_term(value) || options_.is_body ||
           (uses_[value] == 1 && graph_.producer(value)->origin.phase == op.origin.phase);
  };
  if (std::ranges::none_of(op.operands, is_term) || !std::ranges::all_of(op.operands, may_wait) ||
      !is_linear(graph_, op, is_term)) {
    return false;
  }
  std::vector<Layout> operands;
  for (const Value operand : op.operands)
    operands.push_back(is_term(operand) ? Layout::partial() : Layout{});
  define(op.result(), Layout::partial(), add(op, operands, Layout::partial()));
  return true;
}

// An update, and whatever else treats each element of a parameter alike, runs on the shards.
bool Sharder::stays_flat_sharded(const ir::Op& op) {
  const auto is_gradient = [&](Value value) {
    const ir::Op* maker = graph_.producer(value);
    return options_.scatters_gradients && home(value).is_partial() &&
           graph_.type(value).rank() > 0 && maker != nullptr &&
           maker->origin.phase == Phase::backward;
  };
  const auto first = std::ranges::find_if(
      op.operands, [&](Value v) { return home(v).is_flat_sharded() || is_gradient(v); });
  if (first == op.operands.end()) return false;
  const Layout flat = home(*first).is_flat_sharded() ? home(*first) : Layout::flat_sharded();
  const auto is_alike = [&](Value value) { return home(value) == flat; };

  std::optional<Layout> result;
  if (is_elementwise(op.kind)) {
    // In the forward pass a replicated operand is an activation, whose readers need all of it.
    const auto fits = [&](Value v) { return is_alike(v) || is_gradient(v) || is_uniform(v); };
    if (op.origin.phase == Phase::update || std::ranges::all_of(op.operands, fits)) result = flat;
  } else if (op.kind == OpKind::reshape) {
    result =
        reshaped_layout(flat, graph_.type(*first).shape, graph_.type(op.result()).shape, ranks_);
  } else if (op.kind == OpKind::stack && std::ranges::all_of(op.operands, is_alike)) {
    result = flat.shifted(1);
  } else if (op.kind == OpKind::slice && op.attributes.integer("axis") < flat.axis) {
    result = flat;
  }
  if (!result) return false;
  define(op.result(), *result, add(op, std::vector(op.operands.size(), flat), *result));
  return true;
}

// Reduces a flat-sharded value to one element, such as the square of a gradient's norm.
bool Sharder::reduces_flat_sharded(const ir::Op& op) {
  if (info(op.kind).op_class != OpClass::reduction) return false;
  const Value x = op.operands[0];
  const ir::Type& result = graph_.type(op.result());
  const bool has_extremes = is_floating(result.dtype) || result.dtype == DType::boolean;
  if (home(x) != Layout::flat_sharded() || result.numel() != 1 ||
      (op.kind != OpKind::reduce_sum && !has_extremes))
    return false;
  RankBuilder out = builder(op.origin);
  const Value part = out.without_padding(get(x, Layout::flat_sharded()), graph_.type(x), op.kind);
  define_reduced(op,
                 out.reshape(out.add(op.kind, {part}, {{"axes", ir::Integers{0}}}), result.shape));
  return true;
}

void Sharder::refuse(const ir::Op& op) const {
  std::string operands;
  for (const Value operand : op.operands) {
    if (!home(operand).is_batch_sharded()) continue;
    operands += fmt::format("{}{} along axis {}", operands.empty() ? "" : " and ",
                            to_string(graph_.type(operand)), home(operand).axis);
  }
  fail(
      "sharding: {} needs rows of the batch that other ranks have, which split {}. Over MPI an op "
      "must treat each row alone, or sum over them; rewrite it, or use device=xla\n  {}",
      op.kind == OpKind::composite ? op.attributes.text("name") : info(op.kind).name, operands,
      describe(op.origin));
}

}  // namespace gradatim::passes
