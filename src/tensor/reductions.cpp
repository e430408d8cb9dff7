#include "tensor/reductions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;
using ir::OpKind;

namespace {

// The axes of one reduction of one tensor.
class Reducer {
 public:
  Reducer(const Tensor& x, const Axes& axes) : shape_(x.shape()) {
    if (!axes.list) {
      axes_.resize(x.rank());
      std::iota(axes_.begin(), axes_.end(), 0);
      return;
    }
    for (const int axis : *axes.list) axes_.push_back(checked_axis(x, axis));
    std::ranges::sort(axes_);
    const auto repeated = std::ranges::adjacent_find(axes_);
    if (repeated != axes_.end()) reject("axis {} of {} is named twice", *repeated, describe(x));
  }

  // How many elements go into each result.
  std::int64_t count() const {
    std::int64_t count = 1;
    for (const std::int64_t axis : axes_) count *= shape_[axis];
    return count;
  }

  Shape shape(bool keep_dims) const {
    Shape shape;
    for (std::int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
      const bool reduced = std::ranges::binary_search(axes_, axis);
      if (!reduced || keep_dims) shape.push_back(reduced ? 1 : shape_[axis]);
    }
    return shape;
  }

  // Keeps the axes.
  Tensor reduce(OpKind kind, const Tensor& x) const {
    if (axes_.empty()) return distinct(x, x);
    if (kind != OpKind::reduce_sum && count() == 0) {
      reject("an empty axis of {} has no extreme value", describe(x));
    }
    return record(kind, {x}, {{"axes", axes_}});
  }
  Tensor sum(const Tensor& x) const { return reduce(OpKind::reduce_sum, x); }
  Tensor mean(const Tensor& x) const { return sum(x) / count(); }
  // By halves, which unlike exp and log has the right gradient at zeros.
  Tensor product(Tensor x) const {
    for (const int axis : axes_) {
      while (x.size(axis) != 1) {
        const std::int64_t half = std::max<std::int64_t>((x.size(axis) + 1) / 2, 1);
        x = pad(x, axis, 0, 2 * half - x.size(axis), 1);
        x = strided(x, axis, 0, half) * strided(x, axis, half, half);
      }
    }
    return x;
  }

  Tensor finish(const Tensor& kept, DType dtype, bool keep_dims) const {
    const Tensor result = converted(kept, dtype);
    return keep_dims ? result : reshaped(result, shape(false));
  }

 private:
  Shape shape_;
  ir::Integers axes_;
};

DType sum_dtype(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : DType::i64; }

Tensor summable(const Tensor& x) { return converted(x, compute_dtype(sum_dtype(x))); }

Tensor extreme(OpKind kind, const Tensor& x, const Axes& axes, bool keep_dims) {
  const Reducer over(x, axes);
  return over.finish(over.reduce(kind, widened(x)), x.dtype(), keep_dims);
}

Tensor position_of_extreme(OpKind kind, const Tensor& x, int axis, bool keep_dims) {
  const Reducer over(x, axis);
  const Tensor wide = widened(x);
  const Tensor equal = wide == over.reduce(kind, wide);
  const Tensor hit = equal | isnan(wide);
  const Tensor positions = where(hit, iota(x.shape(), checked_axis(x, axis)), over.count());
  return over.finish(over.reduce(OpKind::reduce_min, positions), DType::i64, keep_dims);
}

Tensor logical(OpKind kind, const Tensor& x, const Axes& axes, bool keep_dims) {
  const Reducer over(x, axes);
  if (over.count() == 0) {
    return full(over.shape(keep_dims), kind == OpKind::reduce_min, DType::boolean);
  }
  return extreme(kind, converted(x, DType::boolean), axes, keep_dims);
}

// `x` less its maximum. The shift cancels, so it needs no gradient.
Tensor shifted(const Tensor& x, const Reducer& over) {
  if (over.count() == 0) return x;
  return x - record(OpKind::stop_gradient, {over.reduce(OpKind::reduce_max, x)});
}

}  // namespace

Tensor detail::exp_shift(const Tensor& x, const Axes& axes) {
  const Reducer over(x, axes);
  if (over.count() == 0) return zeros(over.shape(true), x.dtype());
  const Tensor most = record(OpKind::stop_gradient, {over.reduce(OpKind::reduce_max, x)});
  return where(isfinite(most), most, 0);
}

Tensor detail::exp_weights(const Tensor& scores, std::optional<double> cutoff) {
  // By a sum, whose gradient needs nothing saved, as that of a select would.
  const Tensor is_negligible = scores < cutoff.value_or(negligible_score(scores.dtype()));
  return exp(scores + where(is_negligible, constant(type_of(scores), -HUGE_VAL), 0));
}

Tensor sum(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("sum", x.site);
  const Reducer over(x, axes);
  return over.finish(over.sum(summable(x)), sum_dtype(x), keep_dims);
}

Tensor mean(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("mean", x.site);
  const Reducer over(x, axes);
  return over.finish(over.mean(widened_floating(x)), x.dtype(), keep_dims);
}

Tensor prod(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("prod", x.site);
  const Reducer over(x, axes);
  return distinct(over.finish(over.product(summable(x)), sum_dtype(x), keep_dims), x);
}

Tensor var(const Input& x, const Axes& axes, bool keep_dims, int correction) {
  const Call call("var", x.site);
  const Reducer over(x, axes);
  const Tensor wide = widened_floating(x);
  const Tensor squares = over.sum(square(wide - over.mean(wide)));
  const std::int64_t freedom = std::max<std::int64_t>(over.count() - correction, 0);
  return over.finish(squares / freedom, x.dtype(), keep_dims);
}

Tensor amax(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("amax", x.site);
  return extreme(OpKind::reduce_max, x, axes, keep_dims);
}

Tensor amin(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("amin", x.site);
  return extreme(OpKind::reduce_min, x, axes, keep_dims);
}

Tensor any(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("any", x.site);
  return logical(OpKind::reduce_max, x, axes, keep_dims);
}

Tensor all(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("all", x.site);
  return logical(OpKind::reduce_min, x, axes, keep_dims);
}

Tensor logsumexp(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("logsumexp", x.site);
  const Reducer over(x, axes);
  const DType dtype = floating_dtype(x.dtype());
  const Tensor wide = converted(x, compute_dtype(dtype));
  const Tensor shift = exp_shift(wide, axes);
  return over.finish(log(over.sum(exp_weights(wide - shift))) + shift, dtype, keep_dims);
}

Tensor argmax(const Input& x, int axis, bool keep_dims) {
  const Call call("argmax", x.site);
  return position_of_extreme(OpKind::reduce_max, x, axis, keep_dims);
}

Tensor argmin(const Input& x, int axis, bool keep_dims) {
  const Call call("argmin", x.site);
  return position_of_extreme(OpKind::reduce_min, x, axis, keep_dims);
}

Tensor cumsum(const Input& x, int axis) {
  const Call call("cumsum", x.site);
  const Tensor sums = record(OpKind::cumsum, {summable(x)}, {{"axis", checked_axis(x, axis)}});
  return converted(sums, sum_dtype(x));
}

Tensor softmax(const Input& x, int axis) {
  const Call call("softmax", x.site);
  const Reducer over(x, axis);
  const Tensor scores = shifted(widened_floating(x), over);
  // The caller sees these weights, so only subnormals are dropped. `keep_softmax_logs_finite`
  // looks for these ops.
  const double least = least_normal(scores.dtype());
  const Tensor weights = exp_weights(scores, std::log(least));
  const Tensor total = over.sum(weights);
  return converted(where(weights < total * least, 0, weights) / total, x.dtype());
}

Tensor log_softmax(const Input& x, int axis) {
  const Call call("log_softmax", x.site);
  const Reducer over(x, axis);
  const Tensor scores = shifted(widened_floating(x), over);
  return converted(scores - log(over.sum(exp_weights(scores))), x.dtype());
}

}  // namespace gradatim
