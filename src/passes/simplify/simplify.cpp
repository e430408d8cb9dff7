#include "passes/simplify/simplify.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/infer.h"
#include "ir/interpreter.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Type;
using ir::Value;
using ir::zero_of;

// What a rule gives: the value that replaces an op, or nothing if the rule does not apply.
using Rewrite = std::optional<Value>;

// Adds ops to a graph in their simplest form. Adding moves the graph's ops, so rules hold copies.
class Simplifier {
 public:
  Simplifier(const ir::Graph& source, ir::Graph& graph) : source_(source), graph_(graph) {}

  // For a copy of one of the source's ops that has one result.
  Value add_copy(Op op) {
    origin_ = op.origin;
    if (const Rewrite simpler = rewrite(op, source_.type(op.result()))) return *simpler;
    return graph_.add(std::move(op), source_).result();
  }

  // Notes that `value` will have several readers.
  void share(Value value) {
    if (value >= std::ssize(shared_)) shared_.resize(2 * value + 1);
    shared_[value] = true;
  }

 private:
  Value add(Op op) {
    origin_ = op.origin;
    SmallVector<const Type*, 4> operands;
    for (const Value operand : op.operands) operands.push_back(&graph_.type(operand));
    const Type type = ir::infer_types(op.kind, operands, op.attributes, nullptr).front();
    if (const Rewrite simpler = rewrite(op, type)) return *simpler;
    return graph_.add(std::move(op)).result();
  }

  Value add(OpKind kind, ir::Values operands, ir::Attributes attributes = {}) {
    return add({kind, std::move(operands), std::move(attributes), origin_});
  }

  bool is_shared(Value value) const { return value < std::ssize(shared_) && shared_[value]; }

  bool is_made_by(OpKind kind, Value value) const {
    const Op* op = graph_.producer(value);
    return op != nullptr && op->kind == kind;
  }

  Value constant(const Type& type, const ir::Attribute& value) {
    return add(OpKind::constant, {},
               {{"dtype", type.dtype}, {"shape", type.shape}, {"value", value}});
  }

  std::optional<Op> made_by(OpKind kind, Value value) const {
    return is_made_by(kind, value) ? std::optional(*graph_.producer(value)) : std::nullopt;
  }

  std::optional<ir::Attribute> constant_value(Value value) const {
    if (!is_made_by(OpKind::constant, value)) return std::nullopt;
    return *graph_.producer(value)->attributes.find("value");
  }

  // Tells 0 from -0.
  bool is_constant(Value value, int number) const {
    const std::optional<ir::Attribute> found = constant_value(value);
    if (!found) return false;
    if (const double* real = std::get_if<double>(&*found)) {
      return *real == number && !std::signbit(*real);
    }
    return std::get<std::int64_t>(*found) == number;
  }

  bool is_empty(Value value) const { return graph_.type(value).numel() == 0; }

  Rewrite rewrite(Op& op, const Type& type) {
    if (op.kind == OpKind::constant) return {};
    if (type.numel() == 0) return constant(type, zero_of(type.dtype));
    switch (info(op.kind).op_class) {
      case ir::OpClass::source: return {};
      case ir::OpClass::pointwise: return pointwise(op, type);
      case ir::OpClass::view: return view(op, type);
      case ir::OpClass::reduction:
        if (graph_.type(op.operands[0]) == type) return op.operands[0];
        if (is_empty(op.operands[0])) return constant(type, zero_of(type.dtype));
        return {};
      case ir::OpClass::other: break;
    }
    if (op.kind == OpKind::stop_gradient || op.kind == OpKind::redirect_gradient)
      return op.operands[0];
    if (op.kind == OpKind::scatter_add && is_empty(op.operands[2])) return op.operands[0];
    if (op.kind == OpKind::contract && is_empty(op.operands[0])) {
      return constant(type, zero_of(type.dtype));
    }
    if (op.kind == OpKind::concat) {
      const auto removed =
          std::ranges::remove_if(op.operands, [&](Value x) { return is_empty(x); });
      op.operands.erase(removed.begin(), removed.end());
      if (op.operands.size() == 1) return op.operands[0];
    }
    return {};
  }

  Rewrite view(const Op& op, const Type& type) {
    const Value x = op.operands[0];
    if (const auto value = constant_value(x)) return constant(type, *value);
    const std::optional<Op> inner = made_by(op.kind, x);
    const bool same_type = graph_.type(x) == type;
    if (op.kind == OpKind::slice) {
      return same_type && op.attributes.integer("step") > 0 ? Rewrite(x) : part_of_concat(op, type);
    }
    if (op.kind == OpKind::transpose) {
      ir::Integers order = op.attributes.integers("order");
      if (std::ranges::is_sorted(order)) return x;
      if (!inner) return {};
      for (std::int64_t& axis : order) axis = inner->attributes.integers("order")[axis];
      return add(op.kind, inner->operands, {{"order", order}});
    }
    if (same_type) return x;
    return inner ? Rewrite(add(op.kind, inner->operands, op.attributes)) : Rewrite();
  }

  Rewrite part_of_concat(const Op& slice, const Type& type) const {
    const Op* whole = graph_.producer(slice.operands[0]);
    const std::int64_t axis = slice.attributes.integer("axis");
    if (whole == nullptr || whole->kind != OpKind::concat ||
        whole->attributes.integer("axis") != axis || slice.attributes.integer("step") != 1) {
      return {};
    }
    std::int64_t start = 0;
    for (const Value part : whole->operands) {
      if (start == slice.attributes.integer("start") && graph_.type(part) == type) return part;
      start += graph_.type(part).shape[axis];
    }
    return {};
  }

  Rewrite pointwise(const Op& op, const Type& type) {
    const auto is_constant_op = [&](Value x) { return is_made_by(OpKind::constant, x); };
    const auto is_repeated = [&](Value x) {
      return is_constant_op(x) || is_made_by(OpKind::broadcast, x);
    };
    if (std::ranges::all_of(op.operands, is_constant_op)) return fold(op, type);
    if (const Rewrite same = identity(op, type)) return same;
    if (std::ranges::all_of(op.operands, is_repeated)) {
      if (const Rewrite smaller = before_broadcast(op, type)) return smaller;
    }
    if (op.kind == OpKind::select) return gate_before_product(op);
    if (op.kind != OpKind::add) return {};
    const Value a = op.operands[0];
    const Value b = op.operands[1];
    if (const Rewrite joined = join_padded(a, b)) return joined;
    if (const Rewrite scattered = scatter_into(a, b)) return scattered;
    if (const Rewrite scattered = scatter_into(b, a)) return scattered;
    return is_floating(type.dtype) ? Rewrite() : join_offsets(a, b);
  }

  // An op on constants is run on one element by the interpreter.
  Value fold(Op op, const Type& type) {
    ir::Graph single;
    for (Value& operand : op.operands) {
      Op source = *graph_.producer(operand);
      source.attributes.set("shape", Shape{});
      operand = single.add(std::move(source)).result();
    }
    single.set_outputs({single.add(std::move(op)).result()});
    std::vector<ir::Array> no_inputs;
    const ir::Array result = ir::interpret(single, no_inputs).front();
    return is_floating(type.dtype) ? constant(type, result.real(0))
                                   : constant(type, result.integer(0));
  }

  Rewrite identity(const Op& op, const Type& type) const {
    const Value a = op.operands.front();
    const Value b = op.operands.back();
    switch (op.kind) {
      case OpKind::convert:
        if (graph_.type(a) == type) return a;
        break;
      case OpKind::neg:
        if (const auto inner = made_by(OpKind::neg, a)) return inner->operands[0];
        break;
      case OpKind::add:
        // Not for floats, where -0 + 0 is 0.
        if (is_floating(type.dtype)) break;
        if (is_constant(a, 0)) return b;
        [[fallthrough]];
      case OpKind::sub:
        if (is_constant(b, 0)) return a;
        break;
      case OpKind::mul:
        if (is_constant(a, 1)) return b;
        [[fallthrough]];
      case OpKind::div:
        if (is_constant(b, 1)) return a;
        break;
      case OpKind::select:
        if (is_constant(a, 0) || op.operands[1] == b) return b;
        if (is_constant(a, 1)) return op.operands[1];
        break;
      default: break;
    }
    return {};
  }

  // f(broadcast(x), constant) is broadcast(f(x, constant)).
  Rewrite before_broadcast(Op op, const Type& type) {
    Shape shape(type.rank(), 1);
    for (Value& operand : op.operands) {
      if (is_made_by(OpKind::constant, operand)) continue;
      operand = graph_.producer(operand)->operands[0];
      std::ranges::transform(shape, graph_.type(operand).shape, shape.begin(), std::ranges::max);
    }
    if (shape == type.shape) return {};
    for (Value& operand : op.operands) {
      const std::optional<ir::Attribute> value = constant_value(operand);
      operand = value ? constant({graph_.type(operand).dtype, shape}, *value)
                      : add(OpKind::broadcast, {operand}, {{"shape", shape}});
    }
    return add(OpKind::broadcast, {add(std::move(op))}, {{"shape", type.shape}});
  }

  // For one flag p, select(p, contract(a, b), 0) is the product of a and b under such selects: the
  // gradient of a weight in some steps of a scan. Those products can then be made as one.
  Rewrite gate_before_product(const Op& select) {
    const std::optional<Op> flags = made_by(OpKind::broadcast, select.operands[0]);
    if (!flags || graph_.type(flags->operands[0]).numel() != 1 ||
        !is_constant(select.operands[2], 0) || !is_outer_product(select.operands[1])) {
      return {};
    }
    Op product = *graph_.producer(select.operands[1]);
    for (Value& operand : product.operands) {
      const Type type = graph_.type(operand);
      const Value flag = add(OpKind::reshape, flags->operands, {{"shape", Shape(type.rank(), 1)}});
      const Value wide = add(OpKind::broadcast, {flag}, {{"shape", type.shape}});
      operand = add(OpKind::select, {wide, operand, constant(type, zero_of(type.dtype))});
    }
    return add(std::move(product));
  }

  // Whether it is a product that is no smaller than its operands, or a view or a sum of such, and
  // has one reader.
  bool is_outer_product(Value value) const {
    const Op* op = graph_.producer(value);
    if (op == nullptr || is_shared(value)) return false;
    if (op->kind == OpKind::contract) {
      return std::ranges::all_of(op->operands, [&](Value operand) {
        return graph_.type(operand).numel() <= graph_.type(value).numel();
      });
    }
    return (op->kind == OpKind::add || op->kind == OpKind::transpose ||
            op->kind == OpKind::reshape) &&
           std::ranges::all_of(op->operands, [&](Value term) { return is_outer_product(term); });
  }

  // concat(x, 0) + concat(0, y) is concat(x, y): the gradient of a tensor that was cut in parts.
  Rewrite join_padded(Value a, Value b) {
    const std::optional<Op> left = made_by(OpKind::concat, a);
    const std::optional<Op> right = made_by(OpKind::concat, b);
    if (!left || !right) return {};
    const std::int64_t axis = left->attributes.integer("axis");
    if (axis != right->attributes.integer("axis")) return {};

    std::vector<std::pair<std::int64_t, Value>> filled;
    for (const Op* side : {&*left, &*right}) {
      std::int64_t start = 0;
      for (const Value part : side->operands) {
        if (!is_constant(part, 0)) filled.emplace_back(start, part);
        start += graph_.type(part).shape[axis];
      }
    }
    std::ranges::sort(filled);

    const Type type = graph_.type(a);
    std::vector<Value> parts;
    std::int64_t end = 0;
    const auto pad_to = [&](std::int64_t start) {
      if (start == end) return;
      Type gap = type;
      gap.shape[axis] = start - end;
      parts.push_back(constant(gap, zero_of(type.dtype)));
    };
    for (const auto& [start, part] : filled) {
      if (start < end) return {};
      pad_to(start);
      parts.push_back(part);
      end = start + graph_.type(part).shape[axis];
    }
    pad_to(type.shape[axis]);
    return add(OpKind::concat, parts, left->attributes);
  }

  // x + scatter_add(0, ...) is scatter_add(x, ...): the gradient of a tied embedding. A
  // scatter that something else reads would then run twice, and round differently each time.
  Rewrite scatter_into(Value x, Value other) {
    std::optional<Op> scatter = made_by(OpKind::scatter_add, other);
    if (!scatter || is_shared(other) || !is_constant(scatter->operands[0], 0)) return {};
    scatter->operands[0] = x;
    return add(std::move(*scatter));
  }

  // On integers (x + c) + d is x + (c + d), so that random keys do not wait for one another.
  Rewrite join_offsets(Value a, Value d) {
    const std::optional<Op> inner = made_by(OpKind::add, a);
    if (!inner || !constant_value(inner->operands[1]) || !constant_value(d)) return {};
    return add(OpKind::add, {inner->operands[0], add(OpKind::add, {inner->operands[1], d})});
  }

  const ir::Graph& source_;
  ir::Graph& graph_;
  ir::Origin origin_;
  std::vector<bool> shared_;
};

// For ops with several results. A scan with no steps returns its first carries.
void bypass_what_is_empty(const Op& op, Rewriter& out) {
  Builder builder(out.graph(), op.origin);
  for (std::size_t i = 0; i < op.results.size(); ++i) {
    const Type type = builder.type(out[op.results[i]]);
    if (type.numel() == 0) {
      out.bind(op.results[i], builder.zeros(type));
    } else if (op.kind == OpKind::scan && op.attributes.integer("length") == 0) {
      out.bind(op.results[i], out[op.operands[i]]);
    }
  }
}

}  // namespace

ir::Graph simplify(const ir::Graph& graph) {
  Rewriter out(graph);
  Simplifier simplifier(graph, out.graph());
  const std::vector<int> uses = count_uses(graph);
  for (const Op& op : graph.ops()) {
    if (op.kind == OpKind::scan || op.kind == OpKind::optimization_barrier) {
      out.keep(op);
      bypass_what_is_empty(op, out);
    } else if (op.body || is_effect(op.kind)) {
      out.keep(op);
    } else {
      out.bind(op.result(), simplifier.add_copy(out.translate(op)));
      if (uses[op.result()] > 1) simplifier.share(out[op.result()]);
    }
  }
  return out.finish();
}

}  // namespace gradatim::passes
