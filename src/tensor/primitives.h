// Recording the ops of the IR one at a time: nothing here broadcasts or promotes unasked.
#pragma once

#include "tensor/context.h"
#include "tensor/node.h"

namespace gradatim::detail {

// Returns the first result.
Tensor record(ir::OpKind kind, std::vector<Tensor> inputs, ir::Attributes attributes = {},
              ir::BodyPtr body = nullptr);

Tensor constant(const ir::Type& type, Scalar value);
Tensor iota(const Shape& shape, int axis);
Tensor contract(const Tensor& a, const Tensor& b, std::string spec);
// Positions start + i * step for i < size.
Tensor strided(const Tensor& x, int axis, std::int64_t start, std::int64_t size,
               std::int64_t step = 1);

// A pointwise op of two operands as a public function records it: this one does promote and
// broadcast. `div`, `pow` and `atan2` take integers to f32.
Tensor arithmetic(ir::OpKind kind, const Operand& a, const Operand& b);

// These return `x` itself if it already has the type asked for.
Tensor converted(const Tensor& x, DType dtype);
Tensor reshaped(const Tensor& x, const Shape& shape);
Tensor expanded(const Tensor& x, const Shape& shape);

// `result`, or a copy if it is `x` itself. Every public op returns a value of its own, so that the
// gradients with respect to its argument and to its result can differ.
Tensor distinct(Tensor result, const Tensor& x);

// The value of `x`, with its gradient going to `heir`, even under NoGrad.
Tensor redirect_gradient(const Tensor& x, const Tensor& heir);

// "f32[2,3]", for error messages.
std::string describe(const Tensor& x);

// An axis of `x` as a number that is not negative. `added` counts axes that the result gains.
int checked_axis(const Tensor& x, int axis, int added = 0);
// Rejects a negative or oversized shape.
Shape checked_shape(Shape shape);

// By NumPy's rule.
bool broadcasts_to(const Shape& from, const Shape& to);
// The shape that both broadcast to, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

Shape with_extent(Shape shape, int axis, std::int64_t extent);
// All but the last `count` extents.
Shape leading(const Shape& shape, int count);
Shape joined(Shape front, const Shape& back);

}  // namespace gradatim::detail
