#include <gradatim/spatial.h>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

// Calls `visit(index)` for each index into `shape`, in order.
void for_each_index(const Shape& shape, auto visit) {
  const Strides strides = contiguous_strides(shape);
  for (std::int64_t at = 0; at < numel(shape); ++at) {
    Shape index;
    for (std::size_t i = 0; i < shape.size(); ++i) index.push_back(at / strides[i] % shape[i]);
    visit(index);
  }
}

// Negative for an index outside the shape.
std::int64_t offset_of(const Shape& index, const Shape& shape) {
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (index[i] < 0 || index[i] >= shape[i]) return -1;
    offset = offset * shape[i] + index[i];
  }
  return offset;
}

struct Sliding {
  Shape stride, padding, dilation;
  std::int64_t groups = 1;
};

// Each weight joins an element of a convolution's input to one of its result. A transposed
// convolution follows the same links the other way.
Reference by_links(const Sliding& s, const Shape& result, bool transposed) {
  return [=](const Arrays& x) {
    const Shape& filters = x[1].type.shape;
    const Shape& from = transposed ? result : x[0].type.shape;
    const Shape& to = transposed ? x[0].type.shape : result;
    Reals y(numel(result));
    for_each_index(to, [&](const Shape& output) {
      for_each_index(filters, [&](const Shape& tap) {
        if (tap[0] != output[1]) return;
        Shape input = {output[0], tap[0] / (filters[0] / s.groups) * filters[1] + tap[1]};
        for (std::size_t i = 0; i < s.stride.size(); ++i)
          input.push_back(output[2 + i] * s.stride[i] + tap[2 + i] * s.dilation[i] - s.padding[i]);
        const std::int64_t near = offset_of(input, from);
        const std::int64_t far = offset_of(output, to);
        if (near < 0) return;
        y[transposed ? near : far] +=
            x[1].real(offset_of(tap, filters)) * x[0].real(transposed ? far : near);
      });
    });
    return y;
  };
}

// Whether an infinite weight makes a NaN of the padding is up to the kernel.
template <auto Op>
Case transposed(const std::string& name, const Sliding& s, const Shape& output_padding,
                const std::vector<Shape>& operands, const Shape& result) {
  const ConvTransposeOptions options{per_axis(s.stride), per_axis(s.padding),
                                     per_axis(output_padding), per_axis(s.dilation), s.groups};
  return {.name = name,
          .op = [=](const Tensors& x) { return Op(x[0], x[1], {}, options); },
          .signatures = {args(operands)},
          .dtypes = {DType::f32, DType::f64},
          .reference = by_links(s, result, true),
          .special_values = false};
}

Case conv3d_case() {
  const Sliding s{{2, 1, 2}, {1, 0, 1}, {2, 1, 1}, 2};
  const ConvOptions options{per_axis(s.stride), per_axis(s.padding), per_axis(s.dilation), 2};
  return {.name = "conv3d",
          .op = [=](const Tensors& x) { return conv3d(x[0], x[1], {}, options); },
          .signatures = {args({{2, 4, 5, 3, 4}, {6, 2, 2, 2, 3}})},
          .dtypes = {DType::f32, DType::f64},
          .reference = by_links(s, {2, 6, 3, 2, 2}, false),
          .special_values = false};
}

// The gradient of a convolution for both operands, whose own gradient has a rule.
Case convolution_gradient_case() {
  const auto op = [](const Tensors& x) {
    const Tensors gradients = vjp({conv1d(x[0], x[1], {}, {.stride = 2})}, {x[0], x[1]}, {x[2]});
    return concat({reshape(gradients[0], {-1}), reshape(gradients[1], {-1})}, 0);
  };
  return {.name = "conv1d/gradient",
          .op = op,
          .signatures = {args({{2, 2, 6}, {3, 2, 3}, {2, 3, 2}})},
          .dtypes = {DType::f32},
          .examples = {{{counting({1, 1, 4}), array({1, 1, 2}, {1, 2}), array({1, 1, 2}, {1, 10})},
                        array({6}, {1, 2, 10, 20, 20, 31})}},
          .special_values = false};
}

// tests/python/test_spatial.py compares many more settings with PyTorch.
Case with_example(std::string name, const std::function<Tensor(const Tensor&)>& op,
                  const Shape& shape, const Array& input, const Array& result) {
  return {.name = std::move(name),
          .op = [=](const Tensors& x) { return op(x[0]); },
          .signatures = each({shape}),
          .dtypes = {DType::f32},
          .examples = {{{input}, result}}};
}

Array line(const Reals& values, DType dtype = DType::f32) {
  return array({1, 1, std::ssize(values)}, values, dtype);
}

}  // namespace

std::vector<Case> spatial_cases() {
  const Shape lines = {2, 3, 11};
  const Shape volumes = {2, 2, 5, 4, 5};
  const Array cube = counting({1, 1, 2, 2, 2});
  const Array five = line({3, 1, 4, 1, 5});
  const auto resized = [](std::int64_t size, const InterpolateOptions& options) {
    return [=](const Tensor& x) { return interpolate(x, size, options); };
  };
  return {
      conv3d_case(),
      convolution_gradient_case(),
      transposed<conv_transpose1d>("conv_transpose1d", {{1}, {1}, {3}}, {2}, {{2, 3, 4}, {3, 2, 2}},
                                   {2, 2, 7}),
      transposed<conv_transpose2d>("conv_transpose2d", {{2, 3}, {1, 0}, {1, 1}, 2}, {1, 0},
                                   {{2, 4, 3, 2}, {4, 3, 3, 2}}, {2, 6, 6, 5}),
      transposed<conv_transpose3d>("conv_transpose3d", {{2, 1, 2}, {1, 0, 0}, {1, 1, 1}}, {1, 0, 0},
                                   {{2, 2, 3, 2, 2}, {2, 3, 3, 2, 2}}, {2, 3, 6, 3, 4}),
      with_example(
          "max_pool3d", [](const Tensor& x) { return max_pool3d(x, 2); }, volumes, cube,
          array({1, 1, 1, 1, 1}, {7})),
      with_example(
          "avg_pool3d", [](const Tensor& x) { return avg_pool3d(x, per_axis({2, 1, 2})); }, volumes,
          cube, array({1, 1, 1, 2, 1}, {2.5, 4.5})),
      with_example(
          "max_pool", [](const Tensor& x) { return max_pool(x, 2, {1, 1, 2}); }, lines, five,
          line({1, 4, 1, 5, 1})),
      with_example(
          "max_pool_with_indices",
          [](const Tensor& x) { return max_pool_with_indices(x, 2, {.ceil_mode = true}).indices; },
          lines, five, line({0, 2, 4}, DType::i64)),
      with_example(
          "avg_pool", [](const Tensor& x) { return avg_pool(x, 2, {.ceil_mode = true}); }, lines,
          five, line({2, 2.5, 5})),
      with_example(
          "adaptive_avg_pool", [](const Tensor& x) { return adaptive_avg_pool(x, 3); }, volumes,
          five, line({2, 2, 3})),
      with_example(
          "adaptive_max_pool", [](const Tensor& x) { return adaptive_max_pool(x, 3); }, lines, five,
          line({3, 4, 5})),
      with_example("interpolate/nearest", resized(4, {}), {2, 2, 2, 7}, line({1, 2}),
                   line({1, 1, 2, 2})),
      with_example("interpolate/linear", resized(4, {Interpolation::linear}), {2, 2, 3, 7},
                   line({0, 4}), line({0, 1, 3, 4})),
      with_example("interpolate/cubic", resized(3, {Interpolation::cubic, true}), lines,
                   line({0, 0, 32, 0}), line({0, 19, 0})),
      with_example("interpolate/antialiased", resized(2, {Interpolation::linear, false, true}),
                   lines, line({0, 0, 7, 14}), line({1, 9})),
      {.name = "grid_sample",
       .op = [](const Tensors& x) { return grid_sample(x[0], x[1], {.align_corners = true}); },
       .signatures = {{{{2, 3, 4, 5}}, {{2, 6, 2}, -1.5, 1.5}}},
       .dtypes = {DType::f32},
       .examples = {{{five, array({1, 3, 1}, {-0.75, 1, 1.25})}, line({2, 5, 2.5})}},
       .special_values = false},
  };
}

}  // namespace gradatim::ops
