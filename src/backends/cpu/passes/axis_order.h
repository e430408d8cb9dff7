// The order of a tensor's axes in memory, and what views make of it.
#pragma once

#include <gradatim/base.h>

#include "ir/attributes.h"

namespace gradatim::cpu {

// The axes, outermost first.
using AxisOrder = ir::Integers;

AxisOrder row_major_order(int rank);
// For each axis, its place in the order.
AxisOrder places_in(const AxisOrder& order);
// Element k is `list[order[k]]`.
ir::Integers in_order(const ir::Integers& list, const AxisOrder& order);

// Whether both put every element at the same place: they differ only in axes of extent 1.
bool is_same_layout(const Shape& shape, const AxisOrder& a, const AxisOrder& b);

struct ReshapeOrders {
  AxisOrder operand, result;
};

// Orders in which a reshape's operand and result have the same elements in the same sequence, as
// near to the operand's `order` as can be. If it merges axes that lie apart, lowering copies it.
// The tensor is not empty.
ReshapeOrders orders_for_reshape(const Shape& from, const AxisOrder& order, const Shape& to);

}  // namespace gradatim::cpu
