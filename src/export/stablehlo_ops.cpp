#include "export/stablehlo_ops.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/contraction.h"
#include "ir/interpreter.h"

namespace gradatim::stablehlo {
namespace {

using ir::Integers;
using ir::OpKind;

// The name of an op that means just what ours does.
std::string_view counterpart(OpKind kind) {
  switch (kind) {
    case OpKind::neg: return "negate";
    case OpKind::round: return "round_nearest_even";
    case OpKind::exp: return "exponential";
    case OpKind::expm1: return "exponential_minus_one";
    case OpKind::log1p: return "log_plus_one";
    case OpKind::sin: return "sine";
    case OpKind::cos: return "cosine";
    case OpKind::erf: return "chlo.erf";
    case OpKind::sigmoid: return "logistic";
    case OpKind::sub: return "subtract";
    case OpKind::mul: return "multiply";
    case OpKind::div: return "divide";
    case OpKind::rem: return "remainder";
    case OpKind::pow: return "power";
    default: return info(kind).name;
  }
}

// The lowest or highest number of a dtype.
Scalar extreme(DType dtype, bool highest) {
  const double infinity = highest ? HUGE_VAL : -HUGE_VAL;
  if (is_floating(dtype)) return infinity;
  if (dtype == DType::boolean) return highest;
  ir::Array saturated = ir::Array::of({dtype, {}});
  saturated.set_real(0, infinity);
  return saturated.integer(0);
}

// StableHLO leaves open what a float outside an integer's range becomes.
Value saturate(Writer& out, const Value& x, const ir::Type& type) {
  Value result =
      out.select(out.compare("NE", x, x), out.constant(type, 0), out.convert(x, type.dtype));
  for (const bool highest : {false, true}) {
    const Scalar bound = extreme(type.dtype, highest);
    result = out.select(out.compare(highest ? "GE" : "LE", x, out.like(x, bound)),
                        out.constant(type, bound), result);
  }
  return result;
}

Value convert(Writer& out, Value x, const ir::Type& type) {
  if (x.type == type) return x;
  if (is_half(x.type.dtype) || is_half(type.dtype)) x = out.convert(x, DType::f32);
  if (type.dtype == DType::boolean) return out.compare("NE", x, out.like(x, 0));
  // XLA would rewrite a product with a converted bool as a select, which loses a NaN.
  if (x.type.dtype == DType::boolean)
    return out.select(x, out.constant(type, 1), out.constant(type, 0));
  if (is_floating(x.type.dtype) && is_integer(type.dtype)) return saturate(out, x, type);
  return out.convert(x, type.dtype);
}

Value divide_integers(Writer& out, std::string_view name, const Value& a, const Value& b) {
  const Value is_zero = out.compare("EQ", b, out.like(b, 0));
  return out.select(is_zero, b, out.map(name, {a, out.select(is_zero, out.like(b, 1), b)}));
}

Value pointwise(Writer& out, OpKind kind, const Values& x, const ir::Type& type) {
  switch (kind) {
    case OpKind::convert: return convert(out, x[0], type);
    case OpKind::select: return out.select(x[0], x[1], x[2]);
    case OpKind::eq: return out.compare("EQ", x[0], x[1]);
    case OpKind::ne: return out.compare("NE", x[0], x[1]);
    case OpKind::lt: return out.compare("LT", x[0], x[1]);
    case OpKind::le: return out.compare("LE", x[0], x[1]);
    default: break;
  }
  if (kind == OpKind::abs && type.dtype == DType::u8) return x[0];
  if ((kind == OpKind::div || kind == OpKind::rem) && is_integer(type.dtype)) {
    return divide_integers(out, counterpart(kind), x[0], x[1]);
  }
  return out.map(counterpart(kind), x);
}

// A sum keeps its dtype, which the IR never lets be bf16 or f16. The native back ends add f32 in
// f64, but a TPU would have to emulate that.
Value reduction(Writer& out, const ir::Op& op, const Value& x, const ir::Type& type) {
  const bool sums = op.kind == OpKind::reduce_sum;
  const bool least = op.kind == OpKind::reduce_min;
  const Value first = out.constant({x.type.dtype, {}}, sums ? 0 : extreme(type.dtype, least));
  const std::string_view combine = sums ? "add" : least ? "minimum" : "maximum";
  const Value reduced =
      out.reduce(combine, out.for_transposing(x), first, op.attributes.integers("axes"));
  return out.reshape(reduced, type.shape);
}

// A window as long as the axis, which XLA recognizes.
Value cumsum(Writer& out, const Value& x, std::int64_t axis) {
  Integers window(x.type.rank(), 1);
  std::vector<Integers> padding(x.type.rank(), {0, 0});
  window[axis] = x.type.shape[axis];
  padding[axis][0] = window[axis] - 1;
  const std::string attributes =
      fmt::format("padding = dense<{}> : tensor<{}x2xi64>, window_dimensions = {}", padding,
                  padding.size(), spell(window));
  const Value zero = out.constant({x.type.dtype, {}}, 0);
  return out
      .add({"reduce_window",
            {out.for_transposing(x), zero},
            {x.type},
            attributes,
            {out.combiner("add")},
            {zero.type, zero.type}})
      .front();
}

// Where each of `labels` is in `term`.
Integers positions(std::string_view labels, std::string_view term) {
  Integers found;
  for (const char label : labels) found.push_back(static_cast<std::int64_t>(term.find(label)));
  return found;
}

Value contract(Writer& out, ir::Contraction terms, Values x, const ir::Type& type) {
  // dot_general takes operands of one type, and sums in that of its result.
  const DType summed_in = is_half(type.dtype) ? DType::f32 : type.dtype;
  // Where that loses nothing they are bf16 or f16, so that an accelerator can use its matrix units.
  const auto narrowest = [](const Value& v) { return v.widened_from.value_or(v.type.dtype); };
  const DType read_as = narrowest(x[0]) == narrowest(x[1]) ? narrowest(x[0]) : summed_in;
  for (Value& operand : x) operand = out.convert(operand, read_as);
  const auto has = [](std::string_view term, char label) {
    return term.find(label) != std::string_view::npos;
  };
  // The second operand supplies the last axis, so that the result seldom needs transposing.
  if (!terms.out.empty() && !has(terms.b, terms.out.back())) {
    std::swap(terms.a, terms.b);
    std::swap(x[0], x[1]);
  }
  std::string batch;
  std::string summed;
  std::string free;
  for (const char label : terms.a)
    (!has(terms.b, label) ? free : has(terms.out, label) ? batch : summed) += label;
  for (const char label : terms.b) {
    if (!has(terms.a, label)) free += label;
  }

  const std::string order = batch + free;
  ir::Type product{summed_in, {}};
  for (const std::int64_t axis : positions(order, terms.out))
    product.shape.push_back(type.shape[axis]);
  // By default an accelerator may round operands to bf16 or TF32. Asking for more where they are
  // bf16 already could only rule out its fastest kernels.
  const std::string_view precision = read_as == DType::bf16 ? "DEFAULT" : "HIGHEST";
  const std::string attributes = fmt::format(
      "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {}, "
      "rhs_batching_dimensions = {}, "
      "lhs_contracting_dimensions = {}, rhs_contracting_dimensions = {}>, "
      "precision_config = [#stablehlo<precision {}>, #stablehlo<precision {}>]",
      positions(batch, terms.a), positions(batch, terms.b), positions(summed, terms.a),
      positions(summed, terms.b), precision, precision);
  Value sums = out.add("dot_general", {out.for_transposing(x[0]), out.for_transposing(x[1])},
                       product, attributes);
  sums.is_half_product = is_half(read_as);
  return out.convert(out.transpose(sums, positions(terms.out, order)), type.dtype);
}

Value slice(Writer& out, Value x, const ir::Attributes& attributes, const ir::Type& type) {
  const std::int64_t axis = attributes.integer("axis");
  Integers starts(type.rank(), 0);
  Integers steps(type.rank(), 1);
  Integers limits = type.shape;
  starts[axis] = attributes.integer("start");
  steps[axis] = attributes.integer("step");
  if (steps[axis] < 0) {
    x = out.add("reverse", {x}, x.type, "dimensions = " + spell(Integers{axis}));
    starts[axis] = x.type.shape[axis] - 1 - starts[axis];
    steps[axis] = -steps[axis];
  }
  limits[axis] = starts[axis] + (type.shape[axis] - 1) * steps[axis] + 1;
  return out.add("slice", {x}, type,
                 fmt::format("start_indices = {}, limit_indices = {}, strides = {}", spell(starts),
                             spell(limits), spell(steps)));
}

// The comparison is spelled out, since StableHLO's total order tells -0 from 0 and NaNs apart.
Value sort(Writer& out, const Value& x, const ir::Attributes& attributes, const ir::Type& type) {
  const std::int64_t axis = attributes.integer("axis");
  const bool descending = attributes.integer("descending") != 0;
  const auto precedes = [&](const Values& elements) {
    const Value& a = elements[descending ? 1 : 0];
    const Value& b = elements[descending ? 0 : 1];
    const Value is_less = out.compare("LT", a, b);
    if (!is_floating(x.type.dtype)) return Values{is_less};
    const Value is_number = out.compare("EQ", a, a);
    return Values{out.select(out.compare("NE", b, b), is_number, is_less)};
  };
  const Value order = out.iota(x.type.shape, axis);
  const ir::Type element{x.type.dtype, {}};
  const ir::Type position{DType::i64, {}};
  const Values sorted = out.add({"sort",
                                 {x, order},
                                 {x.type, order.type},
                                 fmt::format("dimension = {} : i64, is_stable = true", axis),
                                 {precedes},
                                 {element, element, position, position}});
  return slice(out, sorted[1], {{"axis", axis}, {"start", 0}, {"step", 1}}, type);
}

Value concat(Writer& out, Values parts, std::int64_t axis, const ir::Type& type) {
  return out.add("concatenate", std::move(parts), type, fmt::format("dimension = {} : i64", axis));
}

Value stack(Writer& out, Values parts, const ir::Type& type) {
  Shape row = type.shape;
  row[0] = 1;
  for (Value& part : parts) part = out.reshape(part, row);
  return concat(out, std::move(parts), 0, type);
}

// To StableHLO the axes along which the indices match the tensor are batch axes.
Integers other_axes(int rank, std::int64_t axis) {
  Integers axes;
  for (int i = 0; i < rank; ++i) {
    if (i != axis) axes.push_back(i);
  }
  return axes;
}

Value gather(Writer& out, const Values& x, std::int64_t axis, const ir::Type& type) {
  if (x[0].type.numel() == 0) return out.constant(type, 0);
  return out.add("gather", x, type,
                 fmt::format("dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [{0}], "
                             "operand_batching_dims = {1}, "
                             "start_indices_batching_dims = {1}, start_index_map = [{0}], "
                             "index_vector_dim = {2}>, slice_sizes = {3}",
                             axis, other_axes(type.rank(), axis), type.rank(),
                             spell(Integers(type.rank(), 1))));
}

Value scatter_add(Writer& out, const Values& x, std::int64_t axis, const ir::Type& type) {
  if (x[1].type.numel() == 0) return x[0];
  const std::string attributes = fmt::format(
      "scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [{0}], "
      "input_batching_dims = {1}, "
      "scatter_indices_batching_dims = {1}, scatter_dims_to_operand_dims = [{0}], index_vector_dim "
      "= {2}>",
      axis, other_axes(type.rank(), axis), type.rank());
  const ir::Type element{type.dtype, {}};
  return out.add({"scatter", x, {type}, attributes, {out.combiner("add")}, {element, element}})
      .front();
}

}  // namespace

Value translate_plain(Writer& out, const ir::Op& op, const Values& operands, const ir::Type& type) {
  if (type.numel() == 0) return out.constant(type, 0);
  const ir::OpClass op_class = info(op.kind).op_class;
  if (op_class == ir::OpClass::pointwise) return pointwise(out, op.kind, operands, type);
  if (op_class == ir::OpClass::reduction) return reduction(out, op, operands[0], type);

  const ir::Attributes& attributes = op.attributes;
  switch (op.kind) {
    case OpKind::constant:
      return is_floating(type.dtype) ? out.constant(type, attributes.real("value"))
                                     : out.constant(type, attributes.integer("value"));
    case OpKind::iota: return out.iota(type.shape, attributes.integer("axis"));
    case OpKind::random: return translate_random(out, operands, type);
    case OpKind::cumsum: return cumsum(out, operands[0], attributes.integer("axis"));
    case OpKind::sort: return sort(out, operands[0], attributes, type);
    case OpKind::contract:
      return contract(out, ir::Contraction::parse(attributes.text("spec")), operands, type);
    case OpKind::reshape: return out.reshape(operands[0], type.shape);
    case OpKind::broadcast: return out.broadcast(operands[0], type.shape);
    case OpKind::transpose: return out.transpose(operands[0], attributes.integers("order"));
    case OpKind::slice: return slice(out, operands[0], attributes, type);
    case OpKind::concat: return concat(out, operands, attributes.integer("axis"), type);
    case OpKind::stack: return stack(out, operands, type);
    case OpKind::gather: return gather(out, operands, attributes.integer("axis"), type);
    case OpKind::scatter_add: return scatter_add(out, operands, attributes.integer("axis"), type);
    case OpKind::redirect_gradient:
    case OpKind::stop_gradient: return operands[0];
    default: fail("{} has no form in StableHLO", info(op.kind).name);
  }
}

}  // namespace gradatim::stablehlo
