#include "tensor/primitives.h"

#include <algorithm>

#include "ir/infer.h"

namespace gradatim::detail {
namespace {

using ir::OpKind;

std::vector<ir::Type> result_types(OpKind kind, const std::vector<Tensor>& inputs,
                                   const ir::Attributes& attributes, const ir::Body* body) {
  SmallVector<const ir::Type*, 8> operands;
  for (const Tensor& input : inputs) operands.push_back(&type_of(input));
  try {
    return ir::infer_types(kind, operands, attributes, body);
  } catch (const Error& error) {
    reject("{}", error.what());
  }
}

// The `value` attribute of a constant.
ir::Attribute constant_value(Scalar value, DType dtype) {
  return std::visit(
      [&](auto number) -> ir::Attribute {
        if (is_floating(dtype)) return static_cast<double>(number);
        if (dtype == DType::boolean) return std::int64_t{number != 0};
        const double top = dtype == DType::u8 ? 256 : dtype == DType::i32 ? 0x1p31 : 0x1p63;
        const auto real = static_cast<double>(number);
        const bool fits = (dtype == DType::i64 && std::integral<decltype(number)>) ||
                          (real >= (dtype == DType::u8 ? 0 : -top) && real < top);
        if (!fits)
          reject("{} is not a value of {}; convert to a wider type", number, to_string(dtype));
        return static_cast<std::int64_t>(number);
      },
      value.value);
}

// Unlike a braced list, copies nothing: steps record thousands of these on every call.
ir::Attributes attribute(std::string_view name, ir::Attribute value) {
  ir::Attributes attributes;
  attributes.set(name, std::move(value));
  return attributes;
}

}  // namespace

Tensor record(OpKind kind, std::vector<Tensor> inputs, ir::Attributes attributes,
              ir::BodyPtr body) {
  std::vector<ir::Type> types = result_types(kind, inputs, attributes, body.get());
  auto node = make_node(Role::op, std::move(inputs), std::move(types));
  node->kind = kind;
  node->attributes = std::move(attributes);
  node->body = std::move(body);
  return Access::tensor(std::move(node));
}

Tensor constant(const ir::Type& type, Scalar value) {
  return record(
      OpKind::constant, {},
      {{"dtype", type.dtype}, {"shape", type.shape}, {"value", constant_value(value, type.dtype)}});
}

Tensor iota(const Shape& shape, int axis) {
  return record(OpKind::iota, {}, {{"axis", axis}, {"shape", shape}});
}

Tensor contract(const Tensor& a, const Tensor& b, std::string spec) {
  return record(OpKind::contract, {a, b}, attribute("spec", std::move(spec)));
}

Tensor strided(const Tensor& x, int axis, std::int64_t start, std::int64_t size,
               std::int64_t step) {
  return record(OpKind::slice, {x},
                {{"axis", axis},
                 {"size", size},
                 {"start", size > 0 ? start : 0},
                 {"step", size > 1 ? step : 1}});
}

Tensor converted(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? x : record(OpKind::convert, {x}, attribute("dtype", dtype));
}

Tensor reshaped(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : record(OpKind::reshape, {x}, attribute("shape", shape));
}

Tensor expanded(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (!broadcasts_to(x.shape(), shape)) {
    reject("{} does not broadcast to {}", describe(x), to_string(shape));
  }
  Shape padded(shape.size(), 1);
  std::ranges::copy_backward(x.shape(), padded.end());
  Tensor aligned = reshaped(x, padded);
  if (aligned.shape() == shape) return aligned;
  return record(OpKind::broadcast, {aligned}, attribute("shape", shape));
}

Tensor distinct(Tensor result, const Tensor& x) {
  if (id_of(result) != id_of(x)) return result;
  return record(OpKind::reshape, {x}, attribute("shape", x.shape()));
}

Tensor redirect_gradient(const Tensor& x, const Tensor& heir) {
  // Stop its gradient too, so that not even zeros flow into its history.
  const Tensor stopped = record(ir::OpKind::stop_gradient, {x});
  const Tensor result = record(ir::OpKind::redirect_gradient, {stopped, heir});
  node_of(result).no_grad = false;
  return result;
}

std::string describe(const Tensor& x) { return ir::to_string(type_of(x)); }

int checked_axis(const Tensor& x, int axis, int added) {
  const int rank = x.rank() + added;
  if (axis < -rank || axis >= rank) reject("{} has no axis {}", describe(x), axis);
  return axis < 0 ? axis + rank : axis;
}

Shape checked_shape(Shape shape) {
  try {
    check_shape(shape);
  } catch (const Error& error) {
    reject("{}", error.what());
  }
  return shape;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const auto fits = [](std::int64_t a, std::int64_t b) { return a == b || a == 1; };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  auto extent = shape.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (*extent++ != other && other != 1) return std::nullopt;
  }
  return shape;
}

Shape with_extent(Shape shape, int axis, std::int64_t extent) {
  shape[axis] = extent;
  return shape;
}

Shape leading(const Shape& shape, int count) { return {shape.begin(), shape.end() - count}; }

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace gradatim::detail
