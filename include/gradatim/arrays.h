// Making, cutting and reshaping tensors, as NumPy and PyTorch do.
#pragma once

#include <gradatim/ops.h>

namespace gradatim {

// The identity matrix.
Tensor eye(std::int64_t size, DType dtype = DType::f32, Site site = Site::current());
// `count` evenly spaced numbers, from `first` to `last` inclusive.
Tensor linspace(double first, double last, std::int64_t count, DType dtype = DType::f32,
                Site site = Site::current());
// [..., classes]: 1 at each index, and 0 elsewhere. An index out of range is an error.
Tensor one_hot(const Input& indices, std::int64_t classes, DType dtype = DType::i64);

// Each matrix with zeros above, or below, a diagonal. A positive diagonal lies above the main one.
Tensor tril(const Input& x, std::int64_t diagonal = 0);
Tensor triu(const Input& x, std::int64_t diagonal = 0);

// Joins the axes from `first` to `last` inclusive.
Tensor flatten(const Input& x, int first = 0, int last = -1);
// Parts of `size` positions each, but for a shorter last one.
std::vector<Tensor> split(const Input& x, std::int64_t size, int axis = 0);
// Parts of these sizes, which add up to the axis's extent.
std::vector<Tensor> split(const Input& x, const std::vector<std::int64_t>& sizes, int axis = 0);

}  // namespace gradatim
