// Broadcasts are ops of their own, so the operands of a pointwise op all have its shape. At points
// with no derivative, the rules choose as PyTorch does.
#include "autodiff/rules.h"

#include <gradatim/ops.h>

#include <numbers>

#include "ir/contraction.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

int axis_of(const VjpArgs& a) { return static_cast<int>(a.attributes.integer("axis")); }

// ---- Pointwise

Tensor convert_vjp(const VjpArgs& a) { return converted(a.cotangent, a.inputs[0].dtype()); }
Tensor neg_vjp(const VjpArgs& a) { return -a.cotangent; }
Tensor abs_vjp(const VjpArgs& a) { return a.cotangent * sign(a.inputs[0]); }
Tensor rounding_vjp(const VjpArgs& a) { return zeros_like(a.cotangent); }
Tensor sqrt_vjp(const VjpArgs& a) { return a.cotangent / (2 * a.output); }
Tensor exp_vjp(const VjpArgs& a) { return a.cotangent * a.output; }
Tensor expm1_vjp(const VjpArgs& a) { return a.cotangent * (a.output + 1); }
Tensor log_vjp(const VjpArgs& a) { return a.cotangent / a.inputs[0]; }
Tensor log1p_vjp(const VjpArgs& a) { return a.cotangent / (a.inputs[0] + 1); }
Tensor sin_vjp(const VjpArgs& a) { return a.cotangent * cos(a.inputs[0]); }
Tensor cos_vjp(const VjpArgs& a) { return a.cotangent * -sin(a.inputs[0]); }
Tensor tanh_vjp(const VjpArgs& a) { return a.cotangent * (1 - square(a.output)); }
Tensor sigmoid_vjp(const VjpArgs& a) { return a.cotangent * (a.output * (1 - a.output)); }

Tensor erf_vjp(const VjpArgs& a) {
  return a.cotangent * (2 * std::numbers::inv_sqrtpi * exp(-square(a.inputs[0])));
}

Tensor add_vjp(const VjpArgs& a) { return a.cotangent; }
Tensor sub_vjp(const VjpArgs& a) { return a.wanted == 0 ? a.cotangent : -a.cotangent; }
Tensor mul_vjp(const VjpArgs& a) { return a.cotangent * a.inputs[1 - a.wanted]; }

// Reads the quotient, so the numerator need not outlive the forward pass.
Tensor div_vjp(const VjpArgs& a) {
  const Tensor d_numerator = a.cotangent / a.inputs[1];
  return a.wanted == 0 ? d_numerator : -(d_numerator * a.output);
}

Tensor rem_vjp(const VjpArgs& a) {
  if (a.wanted == 0) return a.cotangent;
  const Tensor quotient = round((a.inputs[0] - a.output) / a.inputs[1]);
  return -(a.cotangent * quotient);
}

// x^0 is flat in x, and 0^y in y unless y is negative; the formulas would give NaN there.
Tensor pow_vjp(const VjpArgs& a) {
  const Tensor& base = a.inputs[0];
  const Tensor& exponent = a.inputs[1];
  if (a.wanted == 0) {
    const Tensor slope = exponent * pow(base, exponent - 1);
    return a.cotangent * where(exponent == 0, 0, slope);
  }
  const Tensor slope = a.output * log(base);
  const Tensor at_zero = base == 0;
  return a.cotangent * where(at_zero & (exponent >= 0), 0, slope);
}

// The origin has no angle, and gets no gradient.
Tensor atan2_vjp(const VjpArgs& a) {
  const Tensor& y = a.inputs[0];
  const Tensor& x = a.inputs[1];
  const Tensor squared_radius = square(x) + square(y);
  const Tensor at_origin = squared_radius == 0;
  const Tensor scale = where(at_origin, 0, 1 / where(at_origin, 1, squared_radius));
  return a.cotangent * (a.wanted == 0 ? x : -y) * scale;
}

Tensor share_unless(const Tensor& lost, const VjpArgs& a) {
  const Tensor tied = a.inputs[0] == a.inputs[1];
  return where(lost, 0, where(tied, a.cotangent * 0.5, a.cotangent));
}
Tensor maximum_vjp(const VjpArgs& a) {
  return share_unless(a.inputs[a.wanted] < a.inputs[1 - a.wanted], a);
}
Tensor minimum_vjp(const VjpArgs& a) {
  return share_unless(a.inputs[a.wanted] > a.inputs[1 - a.wanted], a);
}

Tensor select_vjp(const VjpArgs& a) {
  return a.wanted == 1 ? where(a.inputs[0], a.cotangent, 0) : where(a.inputs[0], 0, a.cotangent);
}

// ---- Reductions

Tensor reduce_sum_vjp(const VjpArgs& a) { return expanded(a.cotangent, a.inputs[0].shape()); }

// Ties share the gradient equally.
Tensor reduce_extreme_vjp(const VjpArgs& a) {
  const Tensor winners = converted(a.inputs[0] == a.output, a.output.dtype());
  const Tensor count = record(ir::OpKind::reduce_sum, {winners}, a.attributes);
  return a.cotangent / count * winners;
}

Tensor redirect_gradient_vjp(const VjpArgs& a) {
  return a.wanted == 1 ? a.cotangent : zeros_like(a.cotangent);
}

Tensor mark_sharding_vjp(const VjpArgs& a) {
  return record(ir::OpKind::mark_sharding, {a.cotangent}, a.attributes);
}

Tensor cumsum_vjp(const VjpArgs& a) {
  const int axis = axis_of(a);
  return flip(cumsum(flip(a.cotangent, axis), axis), axis);
}

// The same contraction, with the roles of the operand and the output swapped.
Tensor contract_vjp(const VjpArgs& a) {
  ir::Contraction terms = ir::Contraction::parse(a.attributes.text("spec"));
  std::swap(terms.out, a.wanted == 0 ? terms.a : terms.b);
  if (a.wanted == 0) return contract(a.cotangent, a.inputs[1], terms.spec());
  return contract(a.inputs[0], a.cotangent, terms.spec());
}

// ---- Views and indexing

Tensor reshape_vjp(const VjpArgs& a) { return reshaped(a.cotangent, a.inputs[0].shape()); }

Tensor broadcast_vjp(const VjpArgs& a) {
  std::vector<int> axes;
  for (int axis = 0; axis < a.output.rank(); ++axis) {
    if (a.inputs[0].shape()[axis] != a.output.shape()[axis]) axes.push_back(axis);
  }
  return sum(a.cotangent, std::move(axes), /*keep_dims=*/true);
}

Tensor transpose_vjp(const VjpArgs& a) {
  const ir::Integers& order = a.attributes.integers("order");
  std::vector<int> inverse(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return permute(a.cotangent, inverse);
}

// `x` with `gap` zeros between neighbours along `axis`.
Tensor dilate(const Tensor& x, int axis, std::int64_t gap) {
  if (gap == 0) return x;
  const std::int64_t length = x.size(axis) * (gap + 1);
  const Tensor padded = pad(unsqueeze(x, axis + 1), axis + 1, 0, gap);
  return strided(reshaped(padded, with_extent(x.shape(), axis, length)), axis, 0, length - gap);
}

Tensor slice_vjp(const VjpArgs& a) {
  const int axis = axis_of(a);
  const std::int64_t size = a.attributes.integer("size");
  const std::int64_t step = a.attributes.integer("step");
  if (size == 0) return zeros_like(a.inputs[0]);
  const Tensor ascending = step > 0 ? a.cotangent : flip(a.cotangent, axis);
  const Tensor covered = dilate(ascending, axis, std::abs(step) - 1);
  const std::int64_t before = a.attributes.integer("start") + (step > 0 ? 0 : (size - 1) * step);
  return pad(covered, axis, before, a.inputs[0].size(axis) - before - covered.size(axis));
}

Tensor concat_vjp(const VjpArgs& a) {
  const int axis = axis_of(a);
  std::int64_t start = 0;
  for (int i = 0; i < a.wanted; ++i) start += a.inputs[i].shape()[axis];
  return strided(a.cotangent, axis, start, a.inputs[a.wanted].shape()[axis]);
}

Tensor stack_vjp(const VjpArgs& a) { return select(a.cotangent, 0, a.wanted); }

Tensor gather_vjp(const VjpArgs& a) {
  return scatter_add(zeros_like(a.inputs[0]), axis_of(a), a.inputs[1], a.cotangent);
}

Tensor scatter_add_vjp(const VjpArgs& a) {
  return a.wanted == 0 ? a.cotangent : gather(a.cotangent, axis_of(a), a.inputs[1]);
}

}  // namespace

// With no default case, the compiler insists on a row for every new op.
Rule rule_for(ir::OpKind kind) {
  using Kind = ir::OpKind;
  switch (kind) {
    case Kind::convert: return convert_vjp;
    case Kind::neg: return neg_vjp;
    case Kind::abs: return abs_vjp;
    case Kind::floor:
    case Kind::ceil:
    case Kind::round: return rounding_vjp;
    case Kind::sqrt: return sqrt_vjp;
    case Kind::exp: return exp_vjp;
    case Kind::expm1: return expm1_vjp;
    case Kind::log: return log_vjp;
    case Kind::log1p: return log1p_vjp;
    case Kind::sin: return sin_vjp;
    case Kind::cos: return cos_vjp;
    case Kind::tanh: return tanh_vjp;
    case Kind::erf: return erf_vjp;
    case Kind::sigmoid: return sigmoid_vjp;
    case Kind::add: return add_vjp;
    case Kind::sub: return sub_vjp;
    case Kind::mul: return mul_vjp;
    case Kind::div: return div_vjp;
    case Kind::rem: return rem_vjp;
    case Kind::pow: return pow_vjp;
    case Kind::atan2: return atan2_vjp;
    case Kind::maximum: return maximum_vjp;
    case Kind::minimum: return minimum_vjp;
    case Kind::select: return select_vjp;
    case Kind::reduce_sum: return reduce_sum_vjp;
    case Kind::reduce_max:
    case Kind::reduce_min: return reduce_extreme_vjp;
    case Kind::cumsum: return cumsum_vjp;
    case Kind::contract: return contract_vjp;
    case Kind::reshape: return reshape_vjp;
    case Kind::broadcast: return broadcast_vjp;
    case Kind::transpose: return transpose_vjp;
    case Kind::slice: return slice_vjp;
    case Kind::concat: return concat_vjp;
    case Kind::stack: return stack_vjp;
    case Kind::gather: return gather_vjp;
    case Kind::scatter_add: return scatter_add_vjp;
    case Kind::redirect_gradient: return redirect_gradient_vjp;
    case Kind::mark_sharding: return mark_sharding_vjp;

    case Kind::constant:
    case Kind::iota:
    case Kind::random:
    case Kind::bit_not:
    case Kind::bit_and:
    case Kind::bit_or:
    case Kind::bit_xor:
    case Kind::eq:
    case Kind::ne:
    case Kind::lt:
    case Kind::le:
    case Kind::sort:
    case Kind::stop_gradient:
    case Kind::optimization_barrier:
    case Kind::store:
    case Kind::check:
    case Kind::print:
    case Kind::rank:
    case Kind::all_gather:
    case Kind::reduce_scatter:
    case Kind::exchange:
    case Kind::wait:
    case Kind::call:
    case Kind::checkpoint:
    case Kind::scan:
    case Kind::parallel:
    case Kind::composite:
    case Kind::fusion: break;
  }
  return nullptr;
}

}  // namespace gradatim::detail
