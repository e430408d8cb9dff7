// The members of Tensor that compute nothing, and tensors over data. Those that read a value are in
// compile/run/evaluate.cpp.
#include <gradatim/ops.h>

#include <algorithm>

#include "tensor/primitives.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

namespace {

ir::Type type_for(std::span<const std::byte> bytes, DType dtype, Shape shape) {
  ir::Type type{dtype, checked_shape(std::move(shape))};
  if (std::ssize(bytes) != type.bytes()) {
    reject("{} takes {} elements ({} bytes), but the data has {} bytes", ir::to_string(type),
           type.numel(), type.bytes(), bytes.size());
  }
  return type;
}

}  // namespace

DType Tensor::dtype() const { return type_of(*this).dtype; }
const Shape& Tensor::shape() const { return type_of(*this).shape; }
int Tensor::rank() const { return type_of(*this).rank(); }
std::int64_t Tensor::numel() const { return type_of(*this).numel(); }

std::int64_t Tensor::size(int axis, Site site) const {
  const Call call("size", site);
  return shape()[checked_axis(*this, axis)];
}

Tensor from_bytes(std::span<const std::byte> bytes, DType dtype, Shape shape, Site site) {
  const Call call("tensor", site);
  ir::Type type = type_for(bytes, dtype, std::move(shape));
  auto data = std::make_shared<Storage>(bytes.size());
  if (dtype == DType::boolean) {
    // Kernels rely on a bool being 0 or 1.
    std::ranges::transform(bytes, data->data(),
                           [](std::byte b) { return static_cast<std::byte>(b != std::byte{0}); });
  } else {
    std::ranges::copy(bytes, data->data());
  }
  return make_leaf(std::move(type), std::move(data));
}

Tensor borrow_bytes(std::span<const std::byte> bytes, DType dtype, Shape shape, Site site) {
  const Call call("borrow", site);
  if (const Region* region = context().region) {
    region->refuse("borrows memory; borrow it outside, and pass the tensor in");
  }
  if (const Trace* trace = Trace::current(); trace != nullptr && trace->options().for_replay) {
    reject("a step recorded for {} would keep this address; borrow outside, and pass the tensor in",
           trace->options().purpose());
  }
  ir::Type type = type_for(bytes, dtype, std::move(shape));
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(dtype) != 0) {
    reject("the memory is not aligned for {}; copy it with from_bytes", to_string(dtype));
  }
  Tensor leaf = make_leaf(std::move(type), std::make_shared<Storage>(bytes));
  node_of(leaf).borrows = true;
  return leaf;
}

Tensor full(Shape shape, Scalar value, DType dtype, Site site) {
  const Call call("full", site);
  return constant({dtype, std::move(shape)}, value);
}

Tensor zeros(Shape shape, DType dtype, Site site) {
  const Call call("zeros", site);
  return constant({dtype, std::move(shape)}, 0);
}

Tensor ones(Shape shape, DType dtype, Site site) {
  const Call call("ones", site);
  return constant({dtype, std::move(shape)}, 1);
}

Tensor zeros_like(const Input& x) {
  const Call call("zeros_like", x.site);
  return constant(type_of(x), 0);
}

Tensor ones_like(const Input& x) {
  const Call call("ones_like", x.site);
  return constant(type_of(x), 1);
}

Tensor arange(std::int64_t count, DType dtype, Site site) {
  const Call call("arange", site);
  return converted(iota({count}, 0), dtype);
}

}  // namespace gradatim
