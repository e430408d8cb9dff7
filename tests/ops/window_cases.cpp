#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

// A height and a width for each. One spatial axis has a height of 1.
struct Geometry {
  Shape window, stride, padding, dilation;
};

Shape as_image(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return shape;
}

// Calls `reduce(image, channel, window)` for each output. `window(c)` lists the elements of input
// channel c under it, with `fill` for padding.
Reals slide(const Array& x, std::int64_t channels, const Geometry& g, double fill, auto reduce) {
  const Shape s = as_image(x.type.shape);
  const auto outputs = [&](int a) {
    return (s[2 + a] + 2 * g.padding[a] - g.dilation[a] * (g.window[a] - 1) - 1) / g.stride[a] + 1;
  };
  Reals result(s[0] * channels * outputs(0) * outputs(1));
  for (std::int64_t at = 0; at < std::ssize(result); ++at) {
    const std::int64_t plane = at / (outputs(0) * outputs(1));
    result[at] = reduce(plane % channels, [&](std::int64_t c) {
      Reals under;
      for (std::int64_t k = 0; k < g.window[0] * g.window[1]; ++k) {
        const std::int64_t row = at / outputs(1) % outputs(0) * g.stride[0] +
                                 k / g.window[1] * g.dilation[0] - g.padding[0];
        const std::int64_t column =
            at % outputs(1) * g.stride[1] + k % g.window[1] * g.dilation[1] - g.padding[1];
        const bool inside = row >= 0 && row < s[2] && column >= 0 && column < s[3];
        under.push_back(
            inside ? x.real(((plane / channels * s[1] + c) * s[2] + row) * s[3] + column) : fill);
      }
      return under;
    });
  }
  return result;
}

Extents extents(const Shape& pair, bool is_1d) {
  return is_1d ? Extents(pair[1]) : Extents(pair[0], pair[1]);
}

// Whether an infinite weight makes a NaN of the padding is up to the kernel.
Case convolution(std::string name, const Geometry& g, std::int64_t groups,
                 std::vector<Signature> signatures) {
  const bool is_1d = name.starts_with("conv1d");
  const ConvOptions options{extents(g.stride, is_1d), extents(g.padding, is_1d),
                            extents(g.dilation, is_1d), groups};
  const auto reference = [=](const Arrays& x) {
    const Shape w = as_image(x[1].type.shape);
    const Geometry sized{{w[2], w[3]}, g.stride, g.padding, g.dilation};
    return slide(x[0], w[0], sized, 0, [&](std::int64_t out, auto window) {
      double total = x.size() > 2 ? x[2].real(out) : 0;
      std::int64_t next = out * w[1] * w[2] * w[3];
      for (std::int64_t c = 0; c < w[1]; ++c) {
        for (const double value : window(out / (w[0] / groups) * w[1] + c)) {
          total += value * x[1].real(next++);
        }
      }
      return total;
    });
  };
  return {.name = std::move(name),
          .op =
              [=](const Tensors& x) {
                return (is_1d ? conv1d : conv2d)(x[0], x[1], x.size() > 2 ? x[2] : Tensor(),
                                                 options);
              },
          .signatures = std::move(signatures),
          .reference = reference,
          .special_values = g.padding == Shape{0, 0}};
}

Case pool(std::string name, const Geometry& g, const std::vector<Shape>& shapes) {
  const bool is_max = name.starts_with("max");
  const bool is_1d = name.find("1d") != std::string::npos;
  const auto op = is_max ? (is_1d ? max_pool1d : max_pool2d) : (is_1d ? avg_pool1d : avg_pool2d);
  const auto reduce = [=](std::int64_t channel, auto window) {
    const Reals under = window(channel);
    return is_max ? std::ranges::max(under)
                  : std::reduce(under.begin(), under.end()) / static_cast<double>(under.size());
  };
  return {.name = std::move(name),
          .op =
              [=](const Tensors& x) {
                return op(x[0], extents(g.window, is_1d),
                          {extents(g.stride, is_1d), extents(g.padding, is_1d)});
              },
          .signatures = each(shapes),
          .reference =
              [=](const Arrays& x) {
                return slide(x[0], x[0].type.shape[1], g, is_max ? -HUGE_VAL : 0, reduce);
              }};
}

}  // namespace

std::vector<Case> window_cases() {
  const Shape ones = {1, 1};
  const Shape none = {0, 0};
  const std::vector<Shape> images = {{2, 3, 7, 19}, {0, 2, 4, 4}, {1, 1, 3, 3}, {5, 9, 20, 21}};
  const std::vector<Shape> lines = {{2, 3, 19}, {1, 1, 3}};
  return {
      convolution("conv2d", {{}, ones, none, ones}, 1,
                  {args({{2, 3, 5, 6}, {4, 3, 3, 2}, {4}}), args({{1, 1, 1, 1}, {1, 1, 1, 1}}),
                   args({{0, 2, 3, 3}, {2, 2, 2, 2}}), args({{5, 17, 9, 10}, {19, 17, 1, 1}})}),
      convolution(
          "conv2d/padded", {{}, ones, ones, ones}, 1,
          {args({{1, 2, 1, 4}, {3, 2, 3, 3}}), args({{5, 16, 9, 10}, {16, 16, 3, 3}, {16}})}),
      convolution("conv2d/strided_dilated_grouped", {{}, {2, 3}, {1, 4}, {2, 1}}, 2,
                  {args({{2, 4, 6, 7}, {6, 2, 2, 3}, {6}}), args({{7, 2, 21, 30}, {2, 1, 3, 3}})}),
      convolution("conv1d", {{}, {1, 2}, {0, 1}, {1, 2}}, 1, {args({{2, 3, 19}, {5, 3, 3}, {5}})}),
      pool("max_pool2d", {{2, 2}, {2, 2}, none, ones}, images),
      pool("max_pool2d/overlapping", {{3, 2}, {2, 1}, ones, ones}, images),
      pool("max_pool1d", {{1, 3}, {1, 4}, {0, 1}, ones}, lines),
      pool("avg_pool2d", {{2, 2}, {2, 2}, none, ones}, images),
      pool("avg_pool2d/overlapping", {{3, 2}, {2, 1}, ones, ones}, images),
      pool("avg_pool1d", {{1, 3}, {1, 4}, {0, 1}, ones}, lines),
  };
}

}  // namespace gradatim::ops
