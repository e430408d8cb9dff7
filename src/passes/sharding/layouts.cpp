#include "passes/sharding/layouts.h"

#include <cmath>

#include "base/dtype.h"
#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// A sharded tensor is `count` runs of elements, and each rank has a share of every run.
struct Runs {
  std::int64_t count;
  std::int64_t length;
  std::int64_t share;

  Runs(const Shape& shape, const Layout& layout, std::int64_t ranks)
      : count(numel({shape.begin(), shape.begin() + layout.axis}) * layout.outer),
        length(numel({shape.begin() + layout.axis, shape.end()}) / layout.outer),
        share(ceil_div(length, ranks)) {}
};

ir::Attribute ignored_by(OpKind reduction, DType dtype) {
  if (reduction == OpKind::reduce_sum) return ir::zero_of(dtype);
  // A constant is taken to its dtype, and only floats and bools are ever flat-sharded.
  if (!is_floating(dtype)) return std::int64_t{reduction == OpKind::reduce_min};
  return reduction == OpKind::reduce_min ? HUGE_VAL : -HUGE_VAL;
}

}  // namespace

ir::Type local_type(ir::Type type, const Layout& layout, int ranks) {
  if (layout.is_batch_sharded()) type.shape[layout.axis] /= ranks;
  if (layout.is_flat_sharded()) {
    const std::int64_t share = Runs(type.shape, layout, ranks).share;
    type.shape.resize(layout.axis);
    type.shape.push_back(share);
  }
  return type;
}

std::optional<Layout> reshaped_layout(const Layout& layout, const Shape& from, const Shape& to,
                                      int ranks) {
  const std::int64_t runs = Runs(from, layout, ranks).count;
  std::int64_t before = 1;
  for (int axis = 0; axis < std::ssize(to) && before > 0 && runs % before == 0;
       before *= to[axis++]) {
    const std::int64_t outer = runs / before;
    if (layout.is_flat_sharded() && outer == 1) return Layout::flat_sharded(axis);
    if (layout.is_batch_sharded() && to[axis] % (outer * ranks) == 0)
      return Layout::batch_sharded(axis, outer);
  }
  return std::nullopt;
}

Value RankBuilder::gather(Value part, const ir::Type& type, const Layout& layout) {
  const auto [count, length, share] = Runs(type.shape, layout, ranks_);
  Value all = add(OpKind::all_gather, {part}, {{"ranks", ranks_}});
  if (count > 1) {
    all = add(OpKind::transpose, {reshape(all, {ranks_, count, share})},
              {{"order", ir::Integers{1, 0, 2}}});
  }
  return reshape(slice(reshape(all, {count, ranks_ * share}), 0, length, /*axis=*/1), type.shape);
}

Value RankBuilder::own_shard(Value whole, const Layout& layout) {
  const ir::Type all = type(whole);
  const auto [count, length, share] = Runs(all.shape, layout, ranks_);
  if (ranks_ * share > length) whole = pad(reshape(whole, {count, length}), ranks_ * share);
  const Value part = add(OpKind::gather,
                         {reshape(whole, {count, ranks_, share}), rank_times(1, {count, 1, share})},
                         {{"axis", 1}, {"checked", 1}});
  return reshape(part, local_type(all, layout, static_cast<int>(ranks_)).shape);
}

Value RankBuilder::scatter(Value term) {
  return add(OpKind::reduce_scatter, {term}, {{"ranks", ranks_}});
}

Value RankBuilder::combine(Value x, OpKind reduction) {
  const Value all = add(OpKind::all_gather, {x}, {{"ranks", ranks_}});
  const Shape shape = type(x).shape;
  return reshape(add(reduction, {all}, {{"axes", ir::Integers{0}}}), shape);
}

Value RankBuilder::as_partial(Value whole) {
  if (is_zero(graph(), whole)) return whole;
  const Value is_first = add(OpKind::eq, {add(OpKind::rank, {}), integers({}, 0)});
  return add(OpKind::select, {splat(is_first, type(whole).shape), whole, zeros(type(whole))});
}

Value RankBuilder::positions(const Shape& shape, const Layout& layout, int axis) {
  Shape local = shape;
  local[layout.axis] /= ranks_;
  Value position = iota(local, axis);
  if (axis != layout.axis) return position;
  const std::int64_t rows = local[axis] / layout.outer;
  if (layout.outer > 1) {
    const Value batch = add(OpKind::div, {position, integers(local, rows)});
    position = add(OpKind::add,
                   {position, add(OpKind::mul, {batch, integers(local, (ranks_ - 1) * rows)})});
  }
  return add(OpKind::add, {position, rank_times(rows, local)});
}

Value RankBuilder::indices(const Shape& shape, const Layout& layout) {
  const Runs runs(shape, layout, ranks_);
  const Value index =
      positions({runs.count * runs.length}, Layout::batch_sharded(0, runs.count), 0);
  return reshape(index, local_type({DType::i64, shape}, layout, static_cast<int>(ranks_)).shape);
}

Value RankBuilder::without_padding(Value part, const ir::Type& whole, OpKind reduction) {
  if (whole.numel() % ranks_ == 0) return part;
  const Shape local = type(part).shape;
  const Value position = positions({ranks_ * local[0]}, Layout::batch_sharded(0), 0);
  const Value ignored = add(
      OpKind::constant, {},
      {{"dtype", whole.dtype}, {"shape", local}, {"value", ignored_by(reduction, whole.dtype)}});
  return add(OpKind::select,
             {add(OpKind::lt, {position, integers(local, whole.numel())}), part, ignored});
}

Value RankBuilder::splat(Value x, const Shape& shape) {
  return add(OpKind::broadcast, {reshape(x, Shape(shape.size(), 1))}, {{"shape", shape}});
}

Value RankBuilder::integers(const Shape& shape, std::int64_t value) {
  return add(OpKind::constant, {}, {{"dtype", DType::i64}, {"shape", shape}, {"value", value}});
}

Value RankBuilder::iota(const Shape& shape, int axis) {
  return add(OpKind::iota, {}, {{"axis", axis}, {"shape", shape}});
}

Value RankBuilder::rank_times(std::int64_t factor, const Shape& shape) {
  return splat(add(OpKind::mul, {add(OpKind::rank, {}), integers({}, factor)}), shape);
}

}  // namespace gradatim::passes
