// Most moves keep numbers finite and of moderate size: a tensor full of NaN would check nothing.
#include "fuzz/moves.h"

#include <gradatim/autodiff.h>
#include <gradatim/checkpoint.h>
#include <gradatim/ops.h>
#include <gradatim/pure.h>
#include <gradatim/scan.h>
#include <gradatim/sorting.h>

#include <algorithm>
#include <array>

#include "tensor/primitives.h"

namespace gradatim::oracle {
namespace {

Tensor straight_through(const Input& x) { return detail::redirect_gradient(floor(x), x); }

Tensor angle(const Operand& y, const Operand& x) {
  return detail::arithmetic(ir::OpKind::atan2, y, x);
}

using Unary = Tensor (*)(const Input&);
using Binary = Tensor (*)(const Operand&, const Operand&);

Tensor positive(const Tensor& x) { return abs(as_floating(x)) + 0.25; }
Tensor bounded(const Tensor& x) { return clamp(as_floating(x), -4, 4); }

// A masked key or an ignored label has a weight of 0, and whether a NaN gets past that is up to the
// kernel. So attention and the losses get finite operands, and finite cotangents.
Tensor tame(const Tensor& x) { return where(isfinite(x), bounded(x), 0); }

Tensor with_tame_cotangent(const Tensor& y) {
  using Tensors = std::vector<Tensor>;
  const auto rule = [](const Tensors& /*x*/, const Tensors& /*y*/, const Tensors& cotangents) {
    return Tensors{tame(cotangents[0])};
  };
  return custom_vjp([](const Tensors& x) { return x; }, rule)({y})[0];
}

Tensor unary(Pool& pool) {
  const Tensor x = as_number(pool.any());
  switch (pool.below(8)) {
    case 0: return pool.pick<Unary>({sqrt, rsqrt, log, log1p})(pool.chance(0.9) ? positive(x) : x);
    case 1: return pool.pick<Unary>({exp, expm1})(pool.chance(0.5) ? bounded(x) : x);
    case 2: return pool.pick<Unary>({floor, ceil, round, sign, stop_gradient, straight_through})(x);
    case 3:
    case 4: return pool.pick<Unary>({operator-, abs, square, relu})(x);
    default:
      return pool.pick<Unary>({sin, cos, tanh, erf, sigmoid, silu, softplus, gelu, gelu_tanh})(
          as_floating(x));
  }
}

Tensor binary(Pool& pool) {
  Tensor a = as_number(pool.any());
  Tensor b = as_number(pool.partner(a));
  if (pool.chance(0.5)) std::swap(a, b);
  switch (pool.below(12)) {
    case 0: return a / (pool.chance(0.8) ? positive(b) : b);
    case 1: return pool.pick<Binary>({floor_divide, remainder})(a, b);
    case 2: return pool.pick<Binary>({pow, angle})(positive(a), bounded(b));
    case 3: return pool.pick<Binary>({maximum, minimum})(a, b);
    default: return pool.pick<Binary>({operator+, operator-, operator*})(a, b);
  }
}

// The numbers that a simplifier looks for.
Tensor with_number(Pool& pool) {
  const Tensor x = as_number(pool.any());
  if (pool.chance(0.2)) return pow(positive(x), pool.pick({0., 1., 2., 3., 0.5, -0.5, -1., -2.}));
  const auto op = pool.pick<Binary>({operator+, operator-, operator*, operator/, maximum});
  const int number = pool.pick({0, 1, 1, 1, x.dtype() == DType::u8 ? 255 : -1, 2, 2, 3});
  if (pool.chance(0.3)) return op(x, number + 0.5);
  return pool.chance(0.7) ? op(x, number) : op(number, x);
}

Tensor logic(Pool& pool) {
  const Tensor a = pool.any();
  const Tensor b = pool.partner(a);
  const auto bitwise = pool.pick<Binary>({operator&, operator|, operator^});
  if (!is_floating(a.dtype()) && !is_floating(b.dtype())) return bitwise(a, ~b);
  Tensor condition =
      pool.pick<Binary>({operator<, operator<=, operator>, operator==, operator!=})(a, b);
  if (pool.chance(0.3)) condition = bitwise(~condition, a > 0.5);
  return pool.chance(0.8) ? where(condition, a, pool.partner(a)) : condition;
}

Tensor conversion(Pool& pool) {
  const Tensor x = pool.any();
  return astype(x, static_cast<DType>(pool.below(8)));
}

Tensor source(Pool& pool) {
  const Tensor x = as_number(pool.any(1));
  const DType dtype = pool.pick({DType::f32, DType::f64});
  switch (pool.below(6)) {
    case 0: return x + arange(x.size(-1), x.dtype());
    case 1: return full(x.shape(), pool.below(3), x.dtype());
    case 2: return x * rand(x.shape(), dtype);
    case 3: return x + randn({x.size(-1)}, dtype);
    case 4: return randint(-3, 4, x.shape());
    default: return dropout(as_floating(x), 0.25);
  }
}

// The same number of elements, with a factor moved between axes, or axes merged or added.
Tensor reshaped(Pool& pool) {
  const Tensor x = pool.any(1);
  Shape shape = x.shape();
  const int from = pool.axis(x);
  std::int64_t factor = pool.pick({2, 3, 4, 8});
  if (shape[from] % factor == 0) {
    shape[from] /= factor;
  } else {
    factor = shape[from];
    shape.erase(shape.begin() + from);
  }
  if (shape.empty() || (shape.size() < 5 && pool.chance(0.5))) {
    shape.insert(shape.begin() + pool.below(std::ssize(shape) + 1), factor);
  } else {
    shape[pool.below(std::ssize(shape))] *= factor;
  }
  return reshape(x, shape);
}

Tensor view(Pool& pool) {
  const Tensor x = pool.any(1);
  const int axis = pool.axis(x);
  const std::int64_t extent = x.size(axis);
  switch (extent == 0 ? 0 : pool.below(7)) {
    case 0:
    case 1: return permute(x, pool.permutation(x.rank()));
    case 2: return flip(x, axis);
    case 3: return select(x, axis, pool.below(extent));
    case 4: {
      Shape shape = x.shape();
      shape.insert(shape.begin() + axis, pool.extent_beside(x.numel()));
      return broadcast_to(unsqueeze(x, axis), shape);
    }
    default: {
      const int start = pool.below((extent + 1) / 2);
      const std::int64_t stop = extent - pool.below((extent + 1) / 2);
      return slice(x, axis, start, stop, pool.pick({1, 1, 1, 2, 3}));
    }
  }
}

Tensor reduction(Pool& pool) {
  using Reduce = Tensor (*)(const Input&, const Axes&, bool);
  const Tensor x = pool.any(1);
  std::vector<int> axes = pool.permutation(x.rank());
  axes.resize(pool.chance(0.6) ? 1 : 1 + pool.below(x.rank()));
  const bool keep = pool.chance(0.6);
  switch (x.numel() == 0 ? 0 : pool.below(7)) {
    case 0:
    case 1: return sum(x, axes, keep);
    case 2: return pool.pick<Reduce>({amax, amin})(x, axes, keep);
    case 3: return pool.pick<Reduce>({mean, logsumexp})(as_floating(x), axes, keep);
    case 4: return var(as_floating(x), axes, keep, 0);
    case 5: return pool.pick<Reduce>({any, all})(x > 1, axes, keep);
    default: return pool.pick({argmax, argmin})(as_number(x), axes[0], keep);
  }
}

Tensor along_axis(Pool& pool) {
  const Tensor x = pool.any(1);
  const int axis = pool.axis(x);
  if (x.numel() == 0 || pool.chance(0.4)) return cumsum(x, axis);
  if (pool.chance(0.25))
    return topk(x, 1 + pool.below(x.size(axis)), axis, pool.chance(0.5)).values;
  return pool.pick({softmax, log_softmax})(as_floating(x), axis);
}

Tensor joined(Pool& pool) {
  const Tensor x = pool.any(1);
  const int axis = pool.axis(x);
  if (pool.chance(0.25)) {
    const int before = pool.below(3);
    return pad(x, axis, before, pool.pick({0, 1, 17}), 1);
  }
  std::vector parts = {x};
  for (int more = 1 + pool.below(2); more > 0; --more) {
    Shape shape = x.shape();
    if (pool.chance(0.5)) shape[axis] = pool.extent(shape[axis] + 2);
    const Tensor part = pool.with_shape(x.dtype(), shape);
    parts.insert(parts.begin() + pool.below(std::ssize(parts) + 1), part);
  }
  return concat(parts, axis);
}

Tensor indexed(Pool& pool) {
  Tensor x = pool.any(1);
  const int axis = pool.axis(x);
  const std::int64_t extent = x.size(axis);
  if (extent == 0) return x;
  Shape shape = x.shape();
  shape[axis] = pool.extent_beside(x.numel() / extent);
  if (pool.chance(0.3)) return take(x, pool.indices({shape[axis]}, extent), axis);

  Shape index_shape = shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (i != axis && pool.chance(0.3)) index_shape[i] = 1;
  }
  const Tensor indices = pool.indices(index_shape, extent);
  if (pool.chance(0.5)) return gather(x, axis, indices);
  const Tensor base = pool.chance(0.3) ? zeros_like(as_number(x)) : as_number(x);
  return scatter_add(base, axis, indices, pool.with_shape(base.dtype(), shape));
}

Tensor product(Pool& pool) {
  const Tensor a = as_number(pool.any(1));
  const std::int64_t depth = a.size(-1);
  const std::int64_t rows = a.numel() / std::max<std::int64_t>(depth, 1);
  if (a.rank() >= 2 && rows * a.size(-2) <= pool.limit() && pool.chance(0.2)) {
    return matmul(a, transpose(a));
  }
  if (pool.chance(0.1)) return matmul(a, pool.with_shape(a.dtype(), {depth}));

  Shape batch;
  if (a.rank() > 2 && pool.chance(0.5)) batch.assign(a.shape().begin(), a.shape().end() - 2);
  for (std::int64_t& extent : batch) {
    if (pool.chance(0.3)) extent = 1;
  }
  const std::int64_t columns = pool.extent_beside(std::max(rows, depth * numel(batch)));
  if (batch.empty() && pool.chance(0.4)) {
    const Tensor weight = pool.with_shape(a.dtype(), {columns, depth});
    return linear(a, weight, pool.chance(0.5) ? pool.with_shape(a.dtype(), {columns}) : Tensor());
  }
  batch.insert(batch.end(), {depth, columns});
  return matmul(a, pool.with_shape(a.dtype(), batch));
}

// A residual connection, or two products that can share one buffer.
Tensor sum_of_products(Pool& pool) {
  Tensor first = product(pool);
  if (first.rank() == 0) return first;
  if (pool.chance(0.3)) return first + pool.with_shape(first.dtype(), first.shape());
  Shape shape = first.shape();
  const std::int64_t columns = shape.back();
  const std::int64_t rows = first.numel() / std::max<std::int64_t>(columns, 1);
  shape.back() = pool.extent_beside(std::max(rows, columns));
  const Tensor a = pool.with_shape(first.dtype(), shape);
  return first + matmul(a, pool.with_shape(first.dtype(), {shape.back(), columns}));
}

// Two parts of one tensor, swapped or combined, as in rotary embeddings and gated units.
Tensor halves(Pool& pool) {
  const Tensor x = as_number(pool.any(1));
  const int axis = pool.axis(x);
  const std::int64_t half = x.size(axis) / 2;
  const Tensor low = slice(x, axis, 0, half);
  if (pool.chance(0.5)) return x * concat({-slice(x, axis, half, x.size(axis)), low}, axis);
  return tanh(low) * slice(x, axis, half, 2 * half);
}

// Reductions that are spread back over their rows, along one axis after another.
Tensor centred(Pool& pool) {
  Tensor x = as_floating(pool.any(1));
  for (int times = x.numel() == 0 ? 0 : 1 + pool.below(4); times > 0; --times) {
    const int axis = pool.axis(x);
    const Tensor rows = pool.chance(0.7) ? mean(x, axis, true) : amax(x, axis, true);
    pool.add(rows);
    pool.add(x = pool.chance(0.5) ? x - rows : x * tanh(rows + as_number(pool.partner(rows))));
  }
  return x;
}

Tensor normalized(Pool& pool) {
  const Tensor x = as_floating(pool.any(1));
  const auto optional_row = [&] {
    return pool.chance(0.7) ? pool.with_shape(x.dtype(), {x.size(-1)}) : Tensor();
  };
  const Tensor weight = optional_row();
  return pool.chance(0.5) ? rms_norm(x, weight) : layer_norm(x, weight, optional_row());
}

Tensor attended(Pool& pool) {
  Tensor query = tame(as_floating(pool.any(3)));
  if (query.numel() == 0) return query;
  if (pool.chance(0.3)) query = transpose(query, -3, -2);
  const int rank = query.rank();
  Shape shape = query.shape();
  const std::int64_t group = pool.pick({1, 1, 2, 3});
  if (shape[rank - 3] % group == 0) shape[rank - 3] /= group;
  const std::int64_t per_key = query.numel() / std::min(query.size(-1), query.size(-2));
  shape[rank - 2] = std::max<std::int64_t>(pool.extent_beside(per_key), 1);

  const Tensor key = tame(pool.with_shape(query.dtype(), shape));
  const Tensor value = tame(pool.with_shape(query.dtype(), shape));
  AttentionOptions options{.causal = pool.chance(0.5), .dropout = pool.chance(0.2) ? 0.25 : 0};
  if (pool.chance(0.4)) {
    const Shape mask = {pool.chance(0.7) ? query.size(-2) : 1, key.size(-2)};
    options.mask = pool.chance(0.5) ? pool.with_shape(DType::boolean, mask)
                                    : tame(pool.with_shape(query.dtype(), mask));
  }
  return with_tame_cotangent(attention(query, key, value, options));
}

Tensor loss(Pool& pool) {
  Tensor x = tame(as_floating(pool.any(2)));
  if (x.numel() == 0) return x;
  const Shape rows(x.shape().begin(), x.shape().end() - 1);
  const CrossEntropyOptions options{.reduction = pool.pick({Reduction::mean, Reduction::sum}),
                                    .ignore_index = pool.pick({-100, -100, 1})};
  if (pool.chance(0.4)) return cross_entropy(x, pool.indices(rows, x.size(-1)), options);
  const std::int64_t classes = 1 + pool.extent_beside(std::max(numel(rows), x.size(-1)));
  const Tensor weight = tame(pool.with_shape(x.dtype(), {classes, x.size(-1)}));
  return with_tame_cotangent(linear_cross_entropy(x, weight, pool.indices(rows, classes), options));
}

// Any labels, in any order: the products that no other move forms.
Tensor contracted(Pool& pool) {
  const Tensor a = as_number(pool.any());
  const std::string left = std::string("abcdefgh").substr(0, a.rank());
  std::string right = "z";
  std::string result = "z";
  Shape shape = {pool.extent_beside(a.numel())};
  for (const int axis : pool.permutation(a.rank())) {
    if (pool.chance(0.6)) {
      const int at = pool.below(std::ssize(shape) + 1);
      right.insert(right.begin() + at, left[axis]);
      shape.insert(shape.begin() + at, a.size(axis));
    }
    if (pool.chance(0.6))
      result.insert(result.begin() + pool.below(std::ssize(result) + 1), left[axis]);
  }
  return einsum(left + "," + right + "->" + result, {a, pool.with_shape(a.dtype(), shape)});
}

Tensor windowed(Pool& pool) {
  Tensor x = tame(pool.any(4));
  if (x.rank() > 4 || x.numel() == 0) return x;
  const auto up_to = [&](std::int64_t most) {
    return 1 + pool.below(std::min<std::int64_t>(most, 3));
  };
  const Shape window = {up_to(x.size(2)), up_to(x.size(3))};
  const Extents stride{up_to(3), up_to(3)};
  const Extents padding{pool.below(1 + window[0] / 2), pool.below(1 + window[1] / 2)};
  if (pool.chance(0.5)) {
    return pool.pick({max_pool2d, avg_pool2d})(x, {window[0], window[1]}, {stride, padding});
  }
  const std::int64_t groups = pool.chance(0.3) ? x.size(1) : 1;
  const Shape weight = {groups * up_to(2), x.size(1) / groups, window[0], window[1]};
  return with_tame_cotangent(conv2d(x, tame(pool.with_shape(x.dtype(), weight)), {},
                                    {.stride = stride, .padding = padding, .groups = groups}));
}

// Calls that nest, draw, return an argument, and have a result that may go unused.
Tensor called(Pool& pool) {
  const auto outer = assume_pure([](const Tensor& a, const Tensor& b) {
    const auto inner = assume_pure([](const Tensor& x) { return dropout(tanh(x), 0.25); });
    const Tensor gated = inner(a) * b;
    return std::array{gated, inner(gated + a), b};
  });
  const Tensor a = as_floating(pool.any());
  const std::array results = outer(a, as_number(pool.partner(a)));
  pool.add(pool.pick({results[1], results[2]}));
  return results[0];
}

// Other moves, with a second result that may go unused.
Tensor checkpointed(Pool& pool) {
  const auto [first, second] = checkpoint([&] {
    const Tensor x = random_move(pool);
    if (x.numel() <= 2 * pool.limit() && x.rank() <= 6) pool.add(x);
    return std::pair{x, random_move(pool)};
  })();
  return pool.chance(0.5) ? first : second;
}

Tensor behind_barrier(Pool& pool) {
  return optimization_barrier({pool.any(), pool.any()})[pool.below(2)];
}

// A few other moves as the body, with carries of any dtype.
Tensor scanned(Pool& pool) {
  Tensor xs = pool.any(1);
  if (pool.chance(0.15)) {
    const Tensor part = pool.any();
    xs = detail::record(ir::OpKind::stack, {part, pool.with_shape(part.dtype(), part.shape())});
  }
  xs = slice(xs, 0, 0, std::min<std::int64_t>(xs.size(0), pool.pick({3, 3, 5, 19})));
  std::vector<Tensor> carries;
  for (int count = pool.below(3); count > 0; --count) carries.push_back(pool.any());
  const auto step = [&](std::vector<Tensor> next, const Tensor& x) {
    const Pool::Inside inside(pool);
    for (const Tensor& carry : next) pool.add(carry);
    pool.add(x);
    for (int moves = 1 + pool.below(3); moves > 0; --moves) {
      const Tensor y = random_move(pool);
      if (y.numel() <= pool.limit() && y.rank() <= 5) pool.add(y);
    }
    for (Tensor& carry : next) {
      const Tensor other = pool.with_shape(carry.dtype(), carry.shape());
      carry = pool.chance(0.4)
                  ? other
                  : astype(tame(other) + tame(carry) * tame(sum(pool.any())), carry.dtype());
    }
    return std::pair{next, std::pair{pool.tensors().back(), pool.any()}};
  };
  const auto [last, ys] = scan(step, carries, xs, {.reverse = pool.chance(0.3)});
  for (const Tensor& carry : last) pool.add(carry);
  return pool.chance(0.7) ? ys.first : ys.second;
}

struct Move {
  int weight;
  Tensor (*make)(Pool&);
};

constexpr auto kMoves = std::to_array<Move>({
    {12, unary},          {18, binary},    {6, with_number},  {5, logic},          {3, conversion},
    {4, source},          {6, reshaped},   {14, view},        {10, reduction},     {3, along_axis},
    {4, centred},         {5, joined},     {2, halves},       {5, indexed},        {6, product},
    {2, sum_of_products}, {1, normalized}, {2, attended},     {1, loss},           {3, contracted},
    {2, windowed},        {2, called},     {3, checkpointed}, {1, behind_barrier}, {6, scanned},
});

}  // namespace

Tensor random_move(Pool& pool) {
  int total = 0;
  for (const Move& move : kMoves) total += move.weight;
  int ticket = pool.below(total);
  const auto holds_ticket = [&](const Move& move) { return (ticket -= move.weight) < 0; };
  return std::ranges::find_if(kMoves, holds_ticket)->make(pool);
}

}  // namespace gradatim::oracle
