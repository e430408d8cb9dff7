#include "tensor/random.h"

#include <gradatim/ops.h>
#include <gradatim/state.h>

#include <numbers>

#include "base/dtype.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

// Draws use consecutive keys, so seeds are scattered (by SplitMix64) to keep their streams apart.
Tensor first_key(std::uint64_t seed) {
  std::uint64_t z = seed + 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return scalar(static_cast<std::int64_t>(z ^ (z >> 31)));
}

Tensor uniform(const Shape& shape, DType dtype, const Tensor& key) {
  return record(ir::OpKind::random, {key}, {{"dtype", dtype}, {"shape", shape}});
}

void require_floating(DType dtype) {
  if (!is_floating(dtype)) reject("{} is not floating-point; use randint", to_string(dtype));
}

}  // namespace

Buffer& detail::generator() {
  static thread_local Buffer key = [] {
    Buffer first(first_key(0));
    name_state(first, "random_counter");
    Access::slot(first)->is_random_counter = true;
    return first;
  }();
  return key;
}

GeneratorGuard::GeneratorGuard(std::shared_ptr<Slot> other)
    : own_(std::exchange(Access::slot(generator()), std::move(other))) {}

GeneratorGuard::~GeneratorGuard() { Access::slot(generator()) = std::move(own_); }

std::uint64_t detail::generator_id() { return generator().id(); }

Tensor detail::next_key(std::int64_t draws) {
  if (Region* region = context().region) return region->draw(draws);
  Tensor key = generator();
  if (Trace::current() != nullptr) {
    generator() = key + draws;
  } else {
    // Outside a step the key always has data. Adding here keeps draws from forming a chain.
    const StoragePtr data = current_data(key);
    std::uint64_t bits = 0;
    data->read(0, std::as_writable_bytes(std::span(&bits, 1)));
    // A key on a GPU would draw there, and so make new weights depend on which steps have run.
    if (data->memory() != nullptr) key = scalar(static_cast<std::int64_t>(bits));
    generator() = scalar(static_cast<std::int64_t>(bits + draws));
  }
  return key;
}

void detail::check_probability(double p) {
  const bool valid = p >= 0 && p <= 1;
  if (!valid) reject("the dropout probability is {}, but must be from 0 to 1", p);
}

Tensor detail::drop(const Tensor& x, double p, const Tensor& key) {
  return where(uniform(x.shape(), DType::f32, key) >= p, x * (p < 1 ? 1 / (1 - p) : 0), 0);
}

void manual_seed(std::uint64_t seed) {
  if (const Region* region = context().region) region->refuse("calls manual_seed; do that outside");
  generator() = first_key(seed);
}

Tensor rand(const Shape& shape, DType dtype, Site site) {
  const Call call("rand", site);
  require_floating(dtype);
  Tensor u = uniform(shape, compute_dtype(dtype), next_key());
  if (!is_half(dtype)) return u;
  // Rounding to nearest could give 1, so keep only the bits that the dtype holds.
  const double steps = dtype == DType::bf16 ? 0x1p8 : 0x1p11;
  return converted(floor(u * steps) / steps, dtype);
}

// By the Box-Muller transform.
Tensor randn(const Shape& shape, DType dtype, Site site) {
  const Call call("randn", site);
  require_floating(dtype);
  const Tensor radius = sqrt(-2 * log1p(-rand(shape, compute_dtype(dtype))));
  const Tensor angle = 2 * std::numbers::pi * rand(shape, compute_dtype(dtype));
  return converted(radius * cos(angle), dtype);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, DType dtype, Site site) {
  const Call call("randint", site);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  if (high <= low || count > (std::uint64_t{1} << 32)) {
    reject("the range from {} up to {} must hold from 1 to 2^32 values", low, high);
  }
  const Tensor offset = converted(rand(shape, DType::f64) * count, DType::i64);
  return converted(offset + low, dtype);
}

Tensor dropout(const Input& x, double p) {
  const Call call("dropout", x.site);
  check_probability(p);
  if (p == 0) return distinct(x, x);
  const Tensor wide = widened_floating(x);
  return converted(drop(wide, p, next_key()), x.dtype());
}

}  // namespace gradatim
