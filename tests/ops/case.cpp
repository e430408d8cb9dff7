#include "ops/case.h"

#include <numeric>

namespace gradatim::ops {

Signature args(const std::vector<Shape>& shapes) {
  Signature signature;
  for (const Shape& shape : shapes) signature.push_back({shape});
  return signature;
}

std::vector<Signature> each(const std::vector<Shape>& shapes) {
  std::vector<Signature> signatures;
  for (const Shape& shape : shapes) signatures.push_back(args({shape}));
  return signatures;
}

Arg indices(Shape shape, std::int64_t extent, DType dtype) {
  return {std::move(shape), 0, static_cast<double>(extent), dtype};
}

Array array(Shape shape, const Reals& values, DType dtype) {
  Array result = Array::of({dtype, std::move(shape)});
  for (std::int64_t i = 0; i < result.type.numel(); ++i) result.set_real(i, values.at(i));
  return result;
}

Array counting(Shape shape, DType dtype) {
  Reals values(numel(shape));
  std::iota(values.begin(), values.end(), 0);
  return array(std::move(shape), values, dtype);
}

Reals reals(const Array& x) {
  Reals values(x.type.numel());
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = x.real(i);
  return values;
}

Shape common_shape(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
  }
  return a;
}

Reals broadcast_reals(const Array& x, const Shape& shape) {
  Shape own = x.type.shape;
  own.insert(own.begin(), shape.size() - own.size(), 1);
  const Strides from = contiguous_strides(own);
  const Strides to = contiguous_strides(shape);
  Reals values(numel(shape));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    std::int64_t source = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      source += (i / to[axis]) % own[axis] * from[axis];
    }
    values[i] = x.real(source);
  }
  return values;
}

}  // namespace gradatim::ops
