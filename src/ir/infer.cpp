#include "ir/infer.h"

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/contraction.h"
#include "ir/marking.h"
#include "ir/scan.h"

namespace gradatim::ir {
namespace {

using Operands = std::span<const Type* const>;

void require(bool condition, std::string_view what) {
  if (!condition) fail("{}", what);
}

bool accepted(Accepts accepts, DType dtype) {
  switch (accepts) {
    case Accepts::anything: return true;
    case Accepts::computable: return !is_half(dtype);
    case Accepts::number: return !is_half(dtype) && dtype != DType::boolean;
    case Accepts::floating: return !is_half(dtype) && is_floating(dtype);
    case Accepts::bits: return !is_floating(dtype);
  }
  return false;
}

std::int64_t axis_of(const Attributes& attributes, const Type& type) {
  const std::int64_t axis = attributes.integer("axis");
  if (axis < 0 || axis >= type.rank()) fail("there is no axis {}", axis);
  return axis;
}

bool match_off_axis(const Type& a, const Type& b, std::int64_t axis) {
  if (a.rank() != b.rank()) return false;
  for (int i = 0; i < a.rank(); ++i) {
    if (i != axis && a.shape[i] != b.shape[i]) return false;
  }
  return true;
}

Type infer_source(OpKind kind, Operands operands, const Attributes& attributes) {
  Type type{kind == OpKind::iota ? DType::i64 : attributes.dtype("dtype"),
            attributes.integers("shape")};
  if (kind == OpKind::iota) {
    axis_of(attributes, type);
  } else if (kind == OpKind::random) {
    require(!operands.empty() && *operands[0] == Type{DType::i64, {}}, "the key must be an i64[]");
    require(operands.size() == 1 ||
                (operands.size() == 2 && *operands[1] == Type{DType::i64, type.shape}),
            "only i64 indices of its shape may follow the key");
    require(accepted(Accepts::floating, type.dtype), "the dtype must be f32 or f64");
  } else if (is_floating(type.dtype)) {
    attributes.real("value");
  } else {
    attributes.integer("value");
  }
  return type;
}

Type infer_pointwise(OpKind kind, Operands operands, const Attributes& attributes) {
  Type type = *operands.back();
  if (kind == OpKind::select) {
    require(operands[0]->dtype == DType::boolean && operands[0]->shape == type.shape,
            "the condition must be a bool of the same shape");
    operands = operands.subspan(1);
  }
  for (const Type* operand : operands) require(*operand == type, "the types must be equal");
  if (kind == OpKind::convert) type.dtype = attributes.dtype("dtype");
  if (kind == OpKind::eq || kind == OpKind::ne || kind == OpKind::lt || kind == OpKind::le) {
    type.dtype = DType::boolean;
  }
  return type;
}

Type infer_reduction(OpKind kind, Type type, const Attributes& attributes) {
  std::int64_t previous = -1;
  for (const std::int64_t axis : attributes.integers("axes")) {
    require(axis > previous && axis < type.rank(), "the axes must exist and ascend");
    require(kind == OpKind::reduce_sum || type.shape[axis] > 0, "an empty axis has no extreme");
    type.shape[axis] = 1;
    previous = axis;
  }
  return type;
}

Type infer_sort(const Type& x, const Attributes& attributes) {
  Type type{DType::i64, x.shape};
  std::int64_t& extent = type.shape[axis_of(attributes, x)];
  const std::int64_t descending = attributes.integer("descending");
  const std::int64_t size = attributes.integer("size");
  require(descending == 0 || descending == 1, "descending must be 0 or 1");
  require(size >= 0 && size <= extent, "the size must be from 0 to the extent of the axis");
  extent = size;
  return type;
}

DType contract_dtype(DType a, DType b, const Attributes& attributes) {
  if (attributes.find("dtype") != nullptr) {
    require(is_half(a) && a == b && attributes.dtype("dtype") == a,
            "the dtype must be f16 or bf16, and that of both operands");
    return a;
  }
  const auto summed_in = [](DType dtype) { return is_half(dtype) ? DType::f32 : dtype; };
  require(a != DType::boolean, "it is not defined on bool");
  require(summed_in(a) == summed_in(b), "the dtypes must be equal, or each be f32, f16 or bf16");
  return summed_in(a);
}

Type infer_contract(const Type& a, const Type& b, const Attributes& attributes) {
  const Contraction terms = Contraction::parse(attributes.text("spec"));
  Type type{contract_dtype(a.dtype, b.dtype, attributes), {}};
  require(terms.a.size() == a.shape.size() && terms.b.size() == b.shape.size(),
          "the spec must have a letter for each axis");
  const auto extent_of = [&](char label) {
    const std::size_t axis = terms.a.find(label);
    return axis != std::string::npos ? a.shape[axis] : b.shape[terms.b.find(label)];
  };
  for (int i = 0; i < b.rank(); ++i) {
    if (extent_of(terms.b[i]) != b.shape[i])
      fail("'{}' in {} has two extents", terms.b[i], terms.spec());
  }
  type.shape.reserve(terms.out.size());
  for (const char label : terms.out) type.shape.push_back(extent_of(label));
  return type;
}

Type infer_reshaped(OpKind kind, const Type& x, const Attributes& attributes) {
  Type type{x.dtype, attributes.integers("shape")};
  check_shape(type.shape);
  const bool fits = kind == OpKind::reshape
                        ? type.numel() == x.numel()
                        : std::ranges::equal(x.shape, type.shape, [](auto from, auto to) {
                            return from == to || from == 1;
                          });
  if (!fits) fail("it does not fit {}", gradatim::to_string(type.shape));
  return type;
}

Type infer_transpose(const Type& x, const Attributes& attributes) {
  const Integers& order = attributes.integers("order");
  Integers axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    fail("{} does not name each axis once", gradatim::to_string(order));
  }
  Type type{x.dtype, {}};
  for (const std::int64_t axis : order) type.shape.push_back(x.shape[axis]);
  return type;
}

Type infer_slice(Type type, const Attributes& attributes) {
  std::int64_t& extent = type.shape[axis_of(attributes, type)];
  const std::int64_t start = attributes.integer("start");
  const std::int64_t size = attributes.integer("size");
  const std::int64_t step = attributes.integer("step");
  const std::int64_t longest = std::max<std::int64_t>(extent, 1);
  require(step != 0 && step >= -longest && step <= longest,
          "the step must be neither 0 nor longer than the axis");
  require(size >= 0 && start >= 0 && start <= extent, "the slice must lie inside the axis");
  if (size > 0) {
    const std::int64_t room = step > 0 ? (extent - 1 - start) / step : start / -step;
    require(start < extent && size - 1 <= room, "the slice must lie inside the axis");
  }
  extent = size;
  return type;
}

Type infer_concat(Operands parts, const Attributes& attributes) {
  require(!parts.empty(), "there must be at least one part");
  Type type = *parts[0];
  const std::int64_t axis = axis_of(attributes, type);
  for (const Type* part : parts.subspan(1)) {
    if (part->dtype != type.dtype || !match_off_axis(*part, type, axis)) {
      fail("the parts may differ only along axis {}", axis);
    }
    type.shape[axis] += part->shape[axis];
    check_shape(type.shape);
  }
  return type;
}

Type infer_stack(Operands parts) {
  require(!parts.empty(), "there must be at least one part");
  for (const Type* part : parts) require(*part == *parts[0], "the types must be equal");
  return stacked(*parts[0], std::ssize(parts));
}

Type infer_gathered(const Type& x, const Type& indices, const Attributes& attributes) {
  require(indices.dtype == DType::i64, "the indices must be i64");
  require(match_off_axis(x, indices, axis_of(attributes, x)),
          "the indices must match the tensor on every other axis");
  return {x.dtype, indices.shape};
}

std::vector<Type> output_types(const Graph& body) {
  std::vector<Type> types;
  types.reserve(body.outputs().size());
  for (const Value output : body.outputs()) types.push_back(body.type(output));
  return types;
}

std::vector<Type> infer_region(Operands operands, const Graph& body) {
  require(std::ranges::equal(operands, body.inputs(),
                             [&](const Type* type, Value v) { return *type == body.type(v); }),
          "the operands must match the body's inputs");
  return output_types(body);
}

std::vector<Type> infer_scan(Operands operands, const Attributes& attributes, const Graph& body) {
  const std::int64_t length = attributes.integer("length");
  const std::int64_t carries = attributes.integer("carries");
  const std::int64_t xs = attributes.integer("xs");
  const std::int64_t reverse = attributes.integer("reverse");
  require(length >= 0 && (reverse == 0 || reverse == 1),
          "the length must not be negative, and reverse must be 0 or 1");
  require(operands.size() == body.inputs().size() && carries >= 0 && xs >= 0 &&
              xs <= std::ssize(operands) - carries,
          "the operands must match the body's inputs");
  for (std::int64_t i = 0; i < std::ssize(operands); ++i) {
    const Type& input = body.type(body.inputs()[i]);
    require(*operands[i] == (i >= carries && i < carries + xs ? stacked(input, length) : input),
            "the operands must match the body's inputs, with the length first in the xs");
  }
  std::vector<Type> types = output_types(body);
  require(std::ssize(types) >= carries, "the body must yield each carry");
  for (std::int64_t i = 0; i < std::ssize(types); ++i) {
    require(i >= carries || types[i] == *operands[i], "a carry must keep its type");
    if (i >= carries) types[i] = stacked(types[i], length);
    check_shape(types[i].shape);
  }
  return types;
}

std::vector<Type> infer_parallel(Operands operands, const Attributes& attributes,
                                 const Graph& body) {
  const std::int64_t parts = attributes.integer("parts");
  const Integers& operand_axes = attributes.integers("operand_axes");
  const Integers& result_axes = attributes.integers("result_axes");
  if (parts < 1 || parts > kMaxParts) fail("there must be from 1 to {} parts", kMaxParts);
  require(operands.size() == body.inputs().size() && operands.size() == operand_axes.size() &&
              result_axes.size() == body.outputs().size(),
          "each input and output of the body must have an axis");
  const auto whole = [&](Type part, std::int64_t axis) {
    if (axis < 0 || axis >= part.rank()) fail("{} has no axis {}", to_string(part), axis);
    part.shape[axis] *= parts;
    check_shape(part.shape);
    return part;
  };
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Type& input = body.type(body.inputs()[i]);
    require(*operands[i] == (operand_axes[i] == -1 ? input : whole(input, operand_axes[i])),
            "the shares of the operands must match the body's inputs");
  }
  std::vector<Type> types = output_types(body);
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = whole(types[i], result_axes[i]);
  return types;
}

Type infer_collective(OpKind kind, const Type& x, const Attributes& attributes) {
  const std::int64_t ranks = attributes.integer("ranks");
  require(ranks > 0, "there must be at least one rank");
  if (kind == OpKind::all_gather) return stacked(x, ranks);
  if (kind == OpKind::reduce_scatter) return {x.dtype, {ceil_div(x.numel(), ranks)}};
  require(x.rank() == 1 || (x.rank() == 2 && x.shape[0] == ranks),
          "it takes one row, or one for each rank");
  return {x.dtype, {ranks, x.shape.back()}};
}

Type infer_single(OpKind kind, Operands operands, const Attributes& attributes) {
  const OpClass op_class = info(kind).op_class;
  if (op_class == OpClass::source) return infer_source(kind, operands, attributes);
  if (op_class == OpClass::pointwise) return infer_pointwise(kind, operands, attributes);
  if (kind == OpKind::concat) return infer_concat(operands, attributes);
  if (kind == OpKind::stack) return infer_stack(operands);
  if (kind == OpKind::rank) return {DType::i64, {}};
  const Type& x = *operands[0];
  if (op_class == OpClass::reduction) return infer_reduction(kind, x, attributes);
  switch (kind) {
    case OpKind::contract: return infer_contract(x, *operands[1], attributes);
    case OpKind::reshape:
    case OpKind::broadcast: return infer_reshaped(kind, x, attributes);
    case OpKind::transpose: return infer_transpose(x, attributes);
    case OpKind::slice: return infer_slice(x, attributes);
    case OpKind::gather: return infer_gathered(x, *operands[1], attributes);
    case OpKind::scatter_add:
      require(*operands[2] == infer_gathered(x, *operands[1], attributes),
              "the updates must have the shape of the indices and the dtype of the tensor");
      return x;
    case OpKind::redirect_gradient: require(x == *operands[1], "the types must be equal"); return x;
    case OpKind::mark_sharding: Marking::of(attributes).check(x.shape); return x;
    case OpKind::all_gather:
    case OpKind::reduce_scatter:
    case OpKind::exchange: return infer_collective(kind, x, attributes);
    case OpKind::cumsum: axis_of(attributes, x); return x;
    case OpKind::sort: return infer_sort(x, attributes);
    default: return x;
  }
}

std::vector<Type> infer(OpKind kind, Operands operands, const Attributes& attributes,
                        const Body* body) {
  const OpInfo& op = info(kind);
  if (op.arity != kVariadic && std::ssize(operands) != op.arity) {
    fail("it takes {} operands", op.arity);
  }
  if (!operands.empty() && !accepted(op.accepts, operands[0]->dtype)) {
    fail("it is not defined on {}", gradatim::to_string(operands[0]->dtype));
  }
  if (kind == OpKind::composite) attributes.text("name");
  if (has_body(kind)) {
    if (body == nullptr) fail("it needs a body");
    if (kind == OpKind::scan) return infer_scan(operands, attributes, body->graph);
    if (kind == OpKind::parallel) return infer_parallel(operands, attributes, body->graph);
    return infer_region(operands, body->graph);
  }
  require(body == nullptr, "it takes no body");
  std::vector<Type> types;
  if (kind == OpKind::store) {
    require(*operands[0] == *operands[1], "the types must be equal");
  } else if (kind == OpKind::optimization_barrier) {
    for (const Type* operand : operands) types.push_back(*operand);
  } else if (is_effect(kind)) {
    attributes.text("text");
    require(kind == OpKind::print || *operands[0] == Type{DType::boolean, {}},
            "the condition must be a bool[]");
  } else {
    check_shape(types.emplace_back(infer_single(kind, operands, attributes)).shape);
  }
  return types;
}

}  // namespace

std::vector<Type> infer_types(OpKind kind, std::span<const Type* const> operands,
                              const Attributes& attributes, const Body* body) {
  try {
    return infer(kind, operands, attributes, body);
  } catch (const Error& error) {
    std::string types;
    for (const Type* type : operands)
      types += (types.empty() ? " of " : " and ") + to_string(*type);
    fail("{}{}: {}", info(kind).name, types, error.what());
  }
}

}  // namespace gradatim::ir
