// One declaration of each op, from which every check in ops_test.cpp is made.
#pragma once

#include <gradatim/autodiff.h>
#include <gradatim/ops.h>

#include <functional>
#include <limits>

#include "ir/interpreter.h"

namespace gradatim::ops {

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

using ir::Array;
using Tensors = std::vector<Tensor>;
using Arrays = std::vector<Array>;
using Reals = std::vector<double>;
using DTypes = std::vector<DType>;

// An argument, filled at random from [low, high).
struct Arg {
  Shape shape;
  double low = -3;
  double high = 3;
  // Given only if the argument keeps its dtype and range whatever is being tried, as indices do.
  std::optional<DType> dtype;
};
using Signature = std::vector<Arg>;

// Values that were worked out by hand.
struct Example {
  Arrays arguments;
  Array result;
};

// Of a random op's result, for its last signature.
struct Moments {
  double mean;
  double variance;
};

// Computes the result's elements in plain loops, with none of the library's ops.
using Reference = std::function<Reals(const Arrays&)>;

inline const DTypes kFloats = {DType::f32, DType::f64, DType::bf16};
inline const DTypes kNumbers = {DType::f32, DType::f64, DType::bf16,
                                DType::i64, DType::i32, DType::u8};
inline const DTypes kAnything = {DType::f32, DType::f64, DType::bf16, DType::f16,
                                 DType::i64, DType::i32, DType::u8,   DType::boolean};

struct Case {
  // The function in ops.h, and after a slash the variant.
  std::string name;
  std::function<Tensor(const Tensors&)> op;
  // The first signature is tried with every dtype, and the first dtype with every signature.
  std::vector<Signature> signatures;
  DTypes dtypes = kFloats;
  // A case needs at least one of these three.
  Reference reference;
  std::vector<Example> examples;
  std::optional<Moments> moments;
  // Whether to try NaN, the infinities and the extreme integers too.
  bool special_values = true;
  // False if the gradient is by design not that of the values, or these are coarser than f64.
  bool finite_differences = true;
};

std::vector<Case> pointwise_cases();
std::vector<Case> source_cases();
std::vector<Case> reduction_cases();
std::vector<Case> product_cases();
std::vector<Case> einsum_cases();
std::vector<Case> window_cases();
std::vector<Case> spatial_cases();
std::vector<Case> movement_cases();
std::vector<Case> composite_cases();
std::vector<Case> linalg_cases();
std::vector<Case> formula_cases();
std::vector<Case> sorting_cases();
std::vector<Case> grouped_cases();

// ---- For writing cases

// Arguments of these shapes.
Signature args(const std::vector<Shape>& shapes);
// One signature of one argument for each shape.
std::vector<Signature> each(const std::vector<Shape>& shapes);
Arg indices(Shape shape, std::int64_t extent, DType dtype = DType::i64);

Array array(Shape shape, const Reals& values, DType dtype = DType::f32);
// 0, 1, 2, ... in that shape.
Array counting(Shape shape, DType dtype = DType::f32);
Reals reals(const Array& x);

// The shape that two broadcast to, and the elements of `x` broadcast to `shape`.
Shape common_shape(Shape a, Shape b);
Reals broadcast_reals(const Array& x, const Shape& shape);

}  // namespace gradatim::ops
