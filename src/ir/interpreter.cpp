#include "ir/interpreter.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/float_mode.h"
#include "ir/contraction.h"
#include "ir/scalar.h"
#include "ir/scan.h"

namespace gradatim::ir {
namespace {

using Operands = std::vector<const Array*>;
using Offsets = std::vector<std::int64_t>;

// Arithmetic runs on `Number`: double for floating-point dtypes, and int64_t for the rest.
template <class Number>
Number get(const Array& array, std::int64_t index) {
  if constexpr (std::is_floating_point_v<Number>) {
    return array.real(index);
  } else {
    return array.integer(index);
  }
}
void set(Array& array, std::int64_t index, double value) { array.set_real(index, value); }
void set(Array& array, std::int64_t index, std::int64_t value) { array.set_integer(index, value); }

template <class Number>
std::vector<Number> elements(const Array& array) {
  std::vector<Number> values(array.type.numel());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = get<Number>(array, i);
  return values;
}

void copy_element(const Array& from, std::int64_t from_index, Array& to, std::int64_t to_index) {
  const std::size_t size = size_of(to.type.dtype);
  std::memcpy(&to.bytes[to_index * size], &from.bytes[from_index * size], size);
}

// start + position . strides, for each position in `shape` in row-major order.
Offsets offsets(const Shape& shape, const Strides& strides, std::int64_t start = 0) {
  if (numel(shape) == 0) return {};
  Offsets outer = {start};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Offsets inner;
    inner.reserve(outer.size() * shape[axis]);
    for (const std::int64_t offset : outer) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) inner.push_back(offset + (i * strides[axis]));
    }
    outer = std::move(inner);
  }
  return outer;
}

// For each position in `large`, the element of `small` that broadcasts to it.
Offsets broadcast_offsets(const Shape& small, const Shape& large) {
  Strides strides = contiguous_strides(small);
  for (std::size_t axis = 0; axis < small.size(); ++axis) {
    if (small[axis] == 1) strides[axis] = 0;
  }
  return offsets(large, strides);
}

// For each element of a broadcast, transpose or slice, the element of the operand that it is.
Offsets view_offsets(const Op& op, const Shape& from, const Shape& to) {
  if (op.kind == OpKind::broadcast) return broadcast_offsets(from, to);
  const Strides dense = contiguous_strides(from);
  Strides strides = dense;
  if (op.kind == OpKind::transpose) {
    const Integers& order = op.attributes.integers("order");
    for (std::size_t axis = 0; axis < order.size(); ++axis) strides[axis] = dense[order[axis]];
    return offsets(to, strides);
  }
  const std::int64_t axis = op.attributes.integer("axis");
  strides[axis] *= op.attributes.integer("step");
  return offsets(to, strides, op.attributes.integer("start") * dense[axis]);
}

// The element of `x` that each of the indices of a gather or scatter_add names.
Offsets indexed_offsets(const Op& op, const Array& x, const Array& indices) {
  const std::int64_t axis = op.attributes.integer("axis");
  const std::int64_t extent = x.type.shape[axis];
  Strides strides = contiguous_strides(x.type.shape);
  const std::int64_t stride = std::exchange(strides[axis], 0);
  Offsets result = offsets(indices.type.shape, strides);
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    const std::int64_t index = indices.integer(i);
    if (index < 0 || index >= extent) {
      fail("{}: index {} is out of range for an axis of extent {}, {}", info(op.kind).name, index,
           extent, describe(op.origin));
    }
    result[i] += index * stride;
  }
  return result;
}

void read(const Array& x, const Offsets& from, Array& out) {
  for (std::int64_t i = 0; i < std::ssize(from); ++i) copy_element(x, from[i], out, i);
}

void constant(const Op& op, Array& out) {
  Array one = Array::of({out.type.dtype, {}});
  if (is_floating(out.type.dtype)) {
    one.set_real(0, op.attributes.real("value"));
  } else {
    one.set_integer(0, op.attributes.integer("value"));
  }
  read(one, Offsets(out.type.numel(), 0), out);
}

void iota(const Op& op, Array& out) {
  Strides strides(out.type.rank(), 0);
  strides[op.attributes.integer("axis")] = 1;
  std::int64_t i = 0;
  for (const std::int64_t position : offsets(out.type.shape, strides)) set(out, i++, position);
}

void random(const Operands& in, Array& out) {
  for (std::int64_t i = 0, count = out.type.numel(); i < count; ++i) {
    const std::int64_t index = in.size() > 1 ? in[1]->integer(i) : i;
    out.set_real(i, uniform(out.type.dtype, in[0]->integer(0), index));
  }
}

void select(const Array& condition, const Array& if_true, const Array& if_false, Array& out) {
  for (std::int64_t i = 0, count = out.type.numel(); i < count; ++i) {
    copy_element(condition.integer(i) != 0 ? if_true : if_false, i, out, i);
  }
}

// The elements of `whole` that a part of this shape covers, from `start` along `axis`.
Offsets part_offsets(const Array& whole, const Shape& part, std::int64_t axis, std::int64_t start) {
  const Strides strides = contiguous_strides(whole.type.shape);
  return offsets(part, strides, start * strides[axis]);
}

void write(const Array& part, const Offsets& to, Array& out) {
  for (std::int64_t i = 0; i < std::ssize(to); ++i) copy_element(part, i, out, to[i]);
}

void concat(const Op& op, const Operands& parts, Array& out) {
  const std::int64_t axis = op.attributes.integer("axis");
  std::int64_t start = 0;
  for (const Array* part : parts) {
    write(*part, part_offsets(out, part->type.shape, axis, start), out);
    start += part->type.shape[axis];
  }
}

// One position on the first axis.
Array row_of(const Array& x, std::int64_t position) {
  Array row = Array::of(unstacked(x.type));
  std::copy_n(x.bytes.begin() + position * row.type.bytes(), row.bytes.size(), row.bytes.begin());
  return row;
}

void set_row(Array& x, std::int64_t position, const Array& row) {
  std::ranges::copy(row.bytes, x.bytes.begin() + position * row.type.bytes());
}

template <class Number>
void pointwise(OpKind kind, const Array& a, const Array& b, Array& out) {
  // A bool has one bit to flip, not 64.
  const bool logical_not = kind == OpKind::bit_not && a.type.dtype == DType::boolean;
  for (std::int64_t i = 0, count = out.type.numel(); i < count; ++i) {
    const auto x = get<Number>(a, i);
    if (kind == OpKind::convert) {
      set(out, i, x);
    } else {
      set(out, i, logical_not ? 1 - x : apply(kind, x, get<Number>(b, i)));
    }
  }
}

template <class Number>
void reduce(OpKind combine, const Array& x, Array& out) {
  std::vector<Number> totals(out.type.numel(), 0);
  const Offsets to = broadcast_offsets(out.type.shape, x.type.shape);
  if (combine != OpKind::add) {
    // A maximum or minimum can start from any of the elements that it covers.
    for (std::int64_t i = 0; i < std::ssize(to); ++i) totals[to[i]] = get<Number>(x, i);
  }
  for (std::int64_t i = 0; i < std::ssize(to); ++i) {
    totals[to[i]] = apply(combine, totals[to[i]], get<Number>(x, i));
  }
  for (std::int64_t i = 0; i < std::ssize(totals); ++i) set(out, i, totals[i]);
}

template <class Number>
void cumsum(const Op& op, const Array& x, Array& out) {
  const std::int64_t axis = op.attributes.integer("axis");
  const std::int64_t stride = contiguous_strides(x.type.shape)[axis];
  std::vector<Number> sums = elements<Number>(x);
  for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
    const bool first = (i / stride) % x.type.shape[axis] == 0;
    if (!first) sums[i] = apply(OpKind::add, sums[i - stride], sums[i]);
    set(out, i, sums[i]);
  }
}

template <class Number>
void sort(const Op& op, const Array& x, Array& out) {
  const std::int64_t axis = op.attributes.integer("axis");
  const bool descending = op.attributes.integer("descending") != 0;
  const std::int64_t stride = contiguous_strides(x.type.shape)[axis];
  Shape rows = x.type.shape;
  rows[axis] = 1;
  const Offsets from = part_offsets(x, rows, axis, 0);
  const Offsets to = part_offsets(out, rows, axis, 0);
  Offsets order(x.type.shape[axis]);
  for (std::size_t row = 0; row < from.size(); ++row) {
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](std::int64_t i, std::int64_t j) {
      const auto a = get<Number>(x, from[row] + ((descending ? j : i) * stride));
      const auto b = get<Number>(x, from[row] + ((descending ? i : j) * stride));
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    for (std::int64_t i = 0; i < out.type.shape[axis]; ++i)
      set(out, to[row] + (i * stride), order[i]);
  }
}

// The offsets into `x`, whose axes are called `term`, as `labels` run over `extents`.
Offsets labelled_offsets(const Array& x, std::string_view term, std::string_view labels,
                         const Shape& extents) {
  const Strides dense = contiguous_strides(x.type.shape);
  Strides strides;
  for (const char label : labels) {
    const std::size_t axis = term.find(label);
    strides.push_back(axis == std::string_view::npos ? 0 : dense[axis]);
  }
  return offsets(extents, strides);
}

template <class Number>
void contract(const Op& op, const Array& a, const Array& b, Array& out) {
  if (out.type.numel() == 0) return;
  const Contraction terms = Contraction::parse(op.attributes.text("spec"));
  std::string summed;
  Shape summed_extents;
  for (int axis = 0; axis < a.type.rank(); ++axis) {
    if (terms.out.find(terms.a[axis]) != std::string::npos) continue;
    summed += terms.a[axis];
    summed_extents.push_back(a.type.shape[axis]);
  }
  const Offsets a_starts = labelled_offsets(a, terms.a, terms.out, out.type.shape);
  const Offsets b_starts = labelled_offsets(b, terms.b, terms.out, out.type.shape);
  const Offsets a_steps = labelled_offsets(a, terms.a, summed, summed_extents);
  const Offsets b_steps = labelled_offsets(b, terms.b, summed, summed_extents);
  const std::vector<Number> as = elements<Number>(a);
  const std::vector<Number> bs = elements<Number>(b);

  // Unsigned, so that integers wrap around.
  using Sum = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, double>;
  for (std::int64_t i = 0; i < std::ssize(a_starts); ++i) {
    Sum sum = 0;
    for (std::size_t k = 0; k < a_steps.size(); ++k) {
      sum += static_cast<Sum>(as[a_starts[i] + a_steps[k]]) *
             static_cast<Sum>(bs[b_starts[i] + b_steps[k]]);
    }
    set(out, i, static_cast<Number>(sum));
  }
}

template <class Number>
void scatter_add(const Op& op, const Operands& in, Array& out) {
  out.bytes = in[0]->bytes;
  const Offsets to = indexed_offsets(op, *in[0], *in[1]);
  for (std::int64_t i = 0; i < std::ssize(to); ++i) {
    set(out, to[i], apply(OpKind::add, get<Number>(out, to[i]), get<Number>(*in[2], i)));
  }
}

template <class Number>
void compute(const Op& op, const Operands& in, Array& out) {
  switch (op.kind) {
    case OpKind::reduce_sum: reduce<Number>(OpKind::add, *in[0], out); break;
    case OpKind::reduce_max: reduce<Number>(OpKind::maximum, *in[0], out); break;
    case OpKind::reduce_min: reduce<Number>(OpKind::minimum, *in[0], out); break;
    case OpKind::cumsum: cumsum<Number>(op, *in[0], out); break;
    case OpKind::sort: sort<Number>(op, *in[0], out); break;
    case OpKind::contract: contract<Number>(op, *in[0], *in[1], out); break;
    case OpKind::scatter_add: scatter_add<Number>(op, in, out); break;
    default: pointwise<Number>(op.kind, *in.front(), *in.back(), out);
  }
}

// Any op with one result and no body.
Array evaluate_plain(const Op& op, const Operands& in, const Type& type) {
  Array out = Array::of(type);
  switch (op.kind) {
    case OpKind::constant: constant(op, out); break;
    case OpKind::iota: iota(op, out); break;
    case OpKind::random: random(in, out); break;
    case OpKind::select: select(*in[0], *in[1], *in[2], out); break;
    case OpKind::reshape:
    case OpKind::mark_sharding:
    case OpKind::redirect_gradient:
    case OpKind::stop_gradient: out.bytes = in[0]->bytes; break;
    case OpKind::broadcast:
    case OpKind::transpose:
    case OpKind::slice: read(*in[0], view_offsets(op, in[0]->type.shape, type.shape), out); break;
    case OpKind::concat: concat(op, in, out); break;
    case OpKind::stack:
      for (std::int64_t i = 0; i < std::ssize(in); ++i) set_row(out, i, *in[i]);
      break;
    case OpKind::gather: read(*in[0], indexed_offsets(op, *in[0], *in[1]), out); break;
    default:
      if (is_floating(in[0]->type.dtype)) {
        compute<double>(op, in, out);
      } else {
        compute<std::int64_t>(op, in, out);
      }
  }
  return out;
}

void check_inputs(const Graph& graph, const std::vector<Array>& inputs) {
  if (inputs.size() != graph.inputs().size()) {
    fail("the graph takes {} inputs, not {}", graph.inputs().size(), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Type& type = graph.type(graph.inputs()[i]);
    if (inputs[i].type != type || std::ssize(inputs[i].bytes) != type.bytes()) {
      fail("input {} must be {}, not {} in {} bytes", i, to_string(type), to_string(inputs[i].type),
           inputs[i].bytes.size());
    }
  }
}

std::vector<Array> copies(const std::vector<Array>& values, const std::vector<Value>& wanted) {
  std::vector<Array> result;
  result.reserve(wanted.size());
  for (const Value value : wanted) result.push_back(values[value]);
  return result;
}

std::vector<Array> blank_results(const Graph& graph, const Op& op) {
  std::vector<Array> results;
  for (const Value result : op.results) results.push_back(Array::of(graph.type(result)));
  return results;
}

std::vector<Array> run_scan(const Graph& graph, const Op& op, const std::vector<Array>& values,
                            const RunBody& run_body) {
  const Scan scan = Scan::of(op);
  std::vector<Array> carries = copies(values, scan.operands.carries);
  std::vector<Array> results = blank_results(graph, op);
  for (std::int64_t done = 0; done < scan.length; ++done) {
    const std::int64_t t = scan.reverse ? scan.length - 1 - done : done;
    std::vector<Array> inputs = carries;
    for (const Value xs : scan.operands.xs) inputs.push_back(row_of(values[xs], t));
    for (const Value fixed : scan.operands.consts) inputs.push_back(values[fixed]);
    const std::vector<Array> outputs = run_body(scan.graph(), inputs);
    std::copy_n(outputs.begin(), carries.size(), carries.begin());
    for (std::size_t i = carries.size(); i < outputs.size(); ++i)
      set_row(results[i], t, outputs[i]);
  }
  std::ranges::move(carries, results.begin());
  return results;
}

std::vector<Array> run_parts(const Graph& graph, const Op& op, const std::vector<Array>& values,
                             const RunBody& run_body) {
  const Graph& body = op.body->graph;
  std::vector<Array> results = blank_results(graph, op);
  for (std::int64_t part = 0; part < op.attributes.integer("parts"); ++part) {
    const auto share = [&](const Array& whole, const Type& type, std::int64_t axis) {
      return part_offsets(whole, type.shape, axis, part * type.shape[axis]);
    };
    std::vector<Array> inputs = copies(values, op.operands);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::int64_t axis = op.attributes.integers("operand_axes")[i];
      if (axis < 0) continue;
      const Array whole = std::exchange(inputs[i], Array::of(body.type(body.inputs()[i])));
      read(whole, share(whole, inputs[i].type, axis), inputs[i]);
    }
    const std::vector<Array> outputs = run_body(body, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::int64_t axis = op.attributes.integers("result_axes")[i];
      write(outputs[i], share(results[i], outputs[i].type, axis), results[i]);
    }
  }
  return results;
}

}  // namespace

std::vector<Array> evaluate(const Graph& graph, const Op& op, const std::vector<Array>& values,
                            const RunBody& run_body) {
  const DefaultFloatMode float_mode;
  if (needs_ranks(op.kind))
    fail("{} cannot be interpreted: it needs other ranks", info(op.kind).name);
  if (op.kind == OpKind::optimization_barrier) return copies(values, op.operands);
  if (op.kind == OpKind::scan) return run_scan(graph, op, values, run_body);
  if (op.kind == OpKind::parallel) return run_parts(graph, op, values, run_body);
  if (op.body) {
    std::vector<Array> inputs = copies(values, op.operands);
    return run_body(op.body->graph, inputs);
  }
  std::vector<Array> results;
  if (op.kind == OpKind::check && values[op.operands[0]].integer(0) == 0) {
    fail("{}\n  {}", op.attributes.text("text"), describe(op.origin));
  }
  if (is_effect(op.kind)) return results;
  Operands operands;
  for (const Value operand : op.operands) operands.push_back(&values[operand]);
  results.push_back(evaluate_plain(op, operands, graph.type(op.result())));
  return results;
}

std::vector<Array> interpret(const Graph& graph, std::vector<Array>& inputs) {
  check_inputs(graph, inputs);
  std::vector<Array> values(graph.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
  for (const Op& op : graph.ops()) {
    std::vector<Array> results = evaluate(graph, op, values);
    for (std::size_t i = 0; i < results.size(); ++i) values[op.results[i]] = std::move(results[i]);
  }
  for (const Op& op : graph.ops()) {
    if (op.kind != OpKind::store) continue;
    const auto target = std::ranges::find(graph.inputs(), op.operands[0]);
    if (target == graph.inputs().end()) fail("store: its target must be an input of the graph");
    inputs[target - graph.inputs().begin()] = values[op.operands[1]];
  }
  return copies(values, graph.outputs());
}

}  // namespace gradatim::ir
