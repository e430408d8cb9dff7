#include "backends/cpu/passes/channels_last.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "backends/cpu/passes/axis_order.h"
#include "ir/images.h"
#include "passes/core/rewriter.h"

namespace gradatim::cpu {
namespace {

using ir::Op;
using ir::OpClass;
using ir::OpKind;
using ir::Value;

// Whether the op can work on its operands in any order of axes, and gives a result in that order.
bool takes_any_order(const Op& op) {
  // State is row-major, and is updated where it lies.
  if (op.origin.phase == Phase::update) return false;
  return op.kind == OpKind::concat || (info(op.kind).op_class != OpClass::other &&
                                       op.kind != OpKind::transpose && op.kind != OpKind::reshape);
}

class LayoutAssigner {
 public:
  explicit LayoutAssigner(const ir::Graph& graph)
      : graph_(graph), out_(graph), orders_(graph.value_count()), is_free_(graph.value_count()) {
    for (Value value = 0; value < graph.value_count(); ++value)
      orders_[value] = row_major_order(graph.type(value).rank());
  }

  ir::Graph run() && {
    for (const Op& op : graph_.ops()) inherit_order(op);
    for (const Op& op : std::views::reverse(graph_.ops())) impose_order(op);
    for (const Op& op : graph_.ops()) rewrite(op);
    std::vector<Value> outputs;
    for (const Value output : graph_.outputs()) outputs.push_back(get_row_major(output, {}));
    ir::Graph result = out_.finish();
    result.set_outputs(std::move(outputs));
    return result;
  }

 private:
  const Shape& shape(Value value) const { return graph_.type(value).shape; }
  bool is_row_major(Value value) const {
    return is_same_layout(shape(value), orders_[value], row_major_order(graph_.type(value).rank()));
  }

  // ---- Choosing

  void inherit_order(const Op& op) {
    if (op.kind == OpKind::optimization_barrier) {
      for (std::size_t i = 0; i < op.results.size(); ++i)
        orders_[op.results[i]] = orders_[op.operands[i]];
    } else if (ir::is_window_composite(op)) {
      if (ir::gives_image(op.attributes)) orders_[op.result()] = ir::channels_last();
    } else if (ir::is_resampling(op)) {
      orders_[op.result()] = orders_[op.operands[ir::resampled_operand(op.attributes)]];
    } else if (op.kind == OpKind::transpose || op.kind == OpKind::reshape) {
      order_view(op);
      is_free_[op.result()] = is_free_[op.operands[0]];
    } else if (takes_any_order(op)) {
      is_free_[op.result()] =
          op.kind == OpKind::broadcast || info(op.kind).op_class == OpClass::source ||
          std::ranges::all_of(op.operands, [&](Value operand) { return is_free_[operand]; });
      if (op.operands.empty() || op.kind == OpKind::random) return;
      // What lies in memory comes first, and of that, what is not row-major.
      const Value leader = std::ranges::min(op.operands, {}, [&](Value operand) {
        return std::tuple<bool, bool, bool>(is_free_[operand], is_row_major(operand),
                                            std::ranges::is_sorted(orders_[operand]));
      });
      orders_[op.result()] = orders_[leader];
    }
  }

  // Returns the order in which the view reads its operand.
  AxisOrder order_view(const Op& op) {
    const Value x = op.operands[0];
    AxisOrder& order = orders_[op.result()];
    if (op.kind == OpKind::transpose) {
      order = in_order(places_in(op.attributes.integers("order")), orders_[x]);
      return orders_[x];
    }
    if (is_row_major(x) || graph_.type(x).numel() == 0) {
      order = row_major_order(graph_.type(op.result()).rank());
      return row_major_order(graph_.type(x).rank());
    }
    const ReshapeOrders kept = orders_for_reshape(shape(x), orders_[x], shape(op.result()));
    order = kept.result;
    return kept.operand;
  }

  // A free value, such as a dropout mask, is made in the order of its first reader.
  void impose_order(const Op& op) {
    const bool is_window = ir::is_window_composite(op);
    if (!is_window && !takes_any_order(op)) return;
    const AxisOrder wanted = is_window ? ir::channels_last() : orders_[op.result()];
    if (std::ranges::is_sorted(wanted)) return;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const Value operand = op.operands[i];
      const bool is_exempt =
          is_window ? ir::is_filter(op.attributes, i) : op.kind == OpKind::random && i == 0;
      if (!is_exempt && is_free_[operand] && takes_any_order(*graph_.producer(operand)))
        orders_[operand] = wanted;
    }
  }

  // ---- Rewriting

  void rewrite(const Op& op) {
    if (takes_any_order(op)) return out_.bind(op.result(), add_in_order(op, orders_[op.result()]));
    if (op.kind == OpKind::optimization_barrier) {
      inherit_order(op);
      return out_.keep(op);
    }
    if (op.kind == OpKind::transpose || op.kind == OpKind::reshape) {
      const Value x = get(op.operands[0], order_view(op), op.origin);
      const Shape stored = in_order(shape(op.result()), orders_[op.result()]);
      return out_.bind(op.result(), passes::Builder(out_.graph(), op.origin).reshape(x, stored));
    }
    Op plain = op;
    for (Value& operand : plain.operands) operand = get_row_major(operand, op.origin);
    if (!ir::is_window_composite(op) && !ir::is_resampling(op))
      return out_.replace(op, std::move(plain));

    // The composite keeps its axes, and lowering lays its image out so that this view is dense.
    inherit_order(op);
    const AxisOrder& order = orders_[op.result()];
    plain.attributes.set("order", ir::is_resampling(op) ? order : ir::channels_last());
    out_.replace(op, std::move(plain));
    const Value image = out_[op.result()];
    seen_[{op.result(), row_major_order(graph_.type(op.result()).rank())}] = image;
    out_.bind(op.result(), transposed(image, order, op.origin));
  }

  // The op, for operands and a result whose axes have been put in this order.
  Value add_in_order(const Op& old, const AxisOrder& order) {
    Op op = old;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const bool is_key = op.kind == OpKind::random && i == 0;
      op.operands[i] = get(old.operands[i], is_key ? AxisOrder() : order, op.origin);
    }
    const Shape& logical = shape(old.result());
    const AxisOrder places = places_in(order);
    ir::Attributes& attributes = op.attributes;
    if (attributes.find("shape") != nullptr) attributes.set("shape", in_order(logical, order));
    if (attributes.find("axis") != nullptr)
      attributes.set("axis", places[attributes.integer("axis")]);
    if (attributes.find("axes") != nullptr) {
      ir::Integers axes = in_order(places, attributes.integers("axes"));
      std::ranges::sort(axes);
      attributes.set("axes", axes);
    }
    if (op.kind == OpKind::random && op.operands.size() == 1 && !is_row_major(old.result()))
      op.operands.push_back(row_major_indices(logical, order, op.origin));
    return out_.graph().add(std::move(op)).result();
  }

  // A random number depends on its element's index, which must not change with the layout.
  Value row_major_indices(const Shape& logical, const AxisOrder& order, const ir::Origin& origin) {
    passes::Builder out(out_.graph(), origin);
    const Shape stored = in_order(logical, order);
    const Strides strides = in_order(contiguous_strides(logical), order);
    Value sum = ir::kNoValue;
    for (std::int64_t axis = 0; axis < std::ssize(stored); ++axis) {
      if (stored[axis] == 1) continue;
      const Value positions = out.add(OpKind::iota, {}, {{"axis", axis}, {"shape", stored}});
      const Value stride =
          out.add(OpKind::constant, {},
                  {{"dtype", DType::i64}, {"shape", stored}, {"value", strides[axis]}});
      const Value term = out.add(OpKind::mul, {positions, stride});
      sum = sum == ir::kNoValue ? term : out.add(OpKind::add, {sum, term});
    }
    return sum;
  }

  Value transposed(Value x, const AxisOrder& order, const ir::Origin& origin) {
    passes::Builder out(out_.graph(), origin);
    const Shape before = out.type(x).shape;
    if (is_same_layout(before, order, row_major_order(static_cast<int>(order.size()))))
      return out.reshape(x, in_order(before, order));
    return out.add(OpKind::transpose, {x}, {{"order", order}});
  }

  // The new value that has the axes of an old one in this order.
  Value get(Value value, const AxisOrder& order, const ir::Origin& reader) {
    if (order == orders_[value]) return out_[value];
    if (const auto found = seen_.find({value, order}); found != seen_.end()) return found->second;
    const Op* op = graph_.producer(value);
    // Fusion and simplifying know these two only with no view in between.
    const bool is_remade =
        op != nullptr && (op->kind == OpKind::constant || op->kind == OpKind::broadcast);
    const Value made = is_remade
                           ? add_in_order(*op, order)
                           : transposed(out_[value], in_order(places_in(orders_[value]), order),
                                        op != nullptr ? op->origin : reader);
    return seen_[{value, order}] = made;
  }

  Value get_row_major(Value value, const ir::Origin& reader) {
    return get(value, row_major_order(graph_.type(value).rank()), reader);
  }

  const ir::Graph& graph_;
  // Binds each old value to one with its axes in the order of `orders_`.
  passes::Rewriter out_;
  std::vector<AxisOrder> orders_;
  // Whether a value comes only from constants, counters and broadcasts, so that any order suits it.
  std::vector<bool> is_free_;
  std::map<std::pair<Value, AxisOrder>, Value> seen_;
};

}  // namespace

ir::Graph lay_out_channels_last(const ir::Graph& graph) { return LayoutAssigner(graph).run(); }

}  // namespace gradatim::cpu
