#include "fuzz/pool.h"

#include <gradatim/ops.h>

#include <algorithm>
#include <numeric>

#include "oracle/trial.h"

namespace gradatim::oracle {
namespace {

constexpr std::int64_t kUsualLimit = 3'000;
constexpr std::int64_t kLargeLimit = 150'000;

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(),
                                                [](auto a, auto b) { return a == b || a == 1; });
}

}  // namespace

Pool::Pool(std::uint64_t seed)
    : Dice(seed),
      limit_(chance(0.02) ? kLargeLimit : kUsualLimit),
      usual_extent_(chance(0.25) ? pick({2, 3, 4, 17}) : 0),
      usual_dtype_(chance(0.8) ? DType::f32 : DType::f64),
      special_values_(chance(0.1)) {
  const Shape first = shape();
  input(dtype(), first);
}

std::int64_t Pool::extent(std::int64_t most) {
  if (chance(0.005)) return 0;
  if (limit_ == kLargeLimit && chance(0.6)) return std::min<std::int64_t>(most, 100 + below(300));
  if (usual_extent_ > 0 && chance(0.9)) return std::min(most, usual_extent_);
  if (chance(0.03)) return 1 + below(most);
  return std::min<std::int64_t>(most, pick({1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 67}));
}

std::int64_t Pool::extent_beside(std::int64_t others) {
  return extent(std::max<std::int64_t>(limit_ / std::max<std::int64_t>(others, 1), 1));
}

Shape Pool::shape() {
  Shape result;
  for (int rank = pick({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5}); rank > 0; --rank) {
    const std::int64_t extent = extent_beside(numel(result));
    result.insert(result.begin() + below(std::ssize(result) + 1), extent);
  }
  return result;
}

DType Pool::dtype() { return chance(0.8) ? usual_dtype_ : static_cast<DType>(below(8)); }

std::vector<int> Pool::permutation(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < rank; ++i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

Tensor Pool::input(DType dtype, const Shape& shape) {
  const double range = is_floating(dtype) ? 2 : 6;
  ir::Array data = array({dtype, shape}, -range, range);
  if (special_values_) add_special_values(data, 0.02);
  add(inputs_.emplace_back(to_tensor(data)));
  return inputs_.back();
}

Tensor Pool::indices(const Shape& shape, std::int64_t extent) {
  if (chance(0.3)) return remainder(astype(with_shape(DType::f32, shape) * 5, DType::i64), extent);
  const DType dtype = pick({DType::i64, DType::i32});
  return to_tensor(array({dtype, shape}, 0, static_cast<double>(extent)));
}

Tensor Pool::any(int least_rank) {
  Tensor x = chance(0.6) ? tensors_.back() : pick(tensors_);
  while (x.rank() < least_rank) x = unsqueeze(x, below(x.rank() + 1));
  return x;
}

Tensor Pool::with_shape(DType dtype, const Shape& shape) {
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Tensor x = pick(tensors_);
    if (x.numel() == numel(shape)) return astype(reshape(x, shape), dtype);
  }
  if (shape.empty() || chance(0.6)) return input(dtype, shape);
  const int axis = below(std::ssize(shape));
  Shape stored = shape;
  switch (below(3)) {
    case 0: std::swap(stored[axis], stored.back()); return transpose(input(dtype, stored), axis);
    case 1: stored[axis] = 1; return broadcast_to(input(dtype, stored), shape);
    default: stored[axis] += 3; return slice(input(dtype, stored), axis, 1, 1 + shape[axis]);
  }
}

Tensor Pool::partner(const Tensor& x) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Tensor y = pick(tensors_);
    if (broadcasts_to(y.shape(), x.shape())) return y;
  }
  Shape shape = x.shape();
  for (std::int64_t& extent : shape) {
    if (chance(0.25)) extent = 1;
  }
  return with_shape(chance(0.8) ? x.dtype() : dtype(), shape);
}

Tensor as_floating(const Tensor& x) { return is_floating(x.dtype()) ? x : astype(x, DType::f32); }
Tensor as_number(const Tensor& x) {
  return x.dtype() == DType::boolean ? astype(x, DType::i32) : x;
}

}  // namespace gradatim::oracle
