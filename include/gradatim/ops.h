// The ops. Shapes broadcast as in NumPy; element types promote as in PyTorch.
#pragma once

#include <gradatim/tensor.h>

#include <optional>

namespace gradatim {

// ---- Making tensors

Tensor full(Shape shape, Scalar value, DType dtype = DType::f32, Site site = Site::current());
Tensor zeros(Shape shape, DType dtype = DType::f32, Site site = Site::current());
Tensor ones(Shape shape, DType dtype = DType::f32, Site site = Site::current());
Tensor zeros_like(const Input& x);
Tensor ones_like(const Input& x);
// 0, 1, ..., count - 1.
Tensor arange(std::int64_t count, DType dtype = DType::i64, Site site = Site::current());

// ---- Random numbers. Each thread has its own generator, which starts as if seeded with 0.

void manual_seed(std::uint64_t seed);
// Uniform on [0, 1).
Tensor rand(const Shape& shape, DType dtype = DType::f32, Site site = Site::current());
// Standard normal.
Tensor randn(const Shape& shape, DType dtype = DType::f32, Site site = Site::current());
// Uniform on low, ..., high - 1, which are at most 2^32 values.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, DType dtype = DType::i64,
               Site site = Site::current());
// Zeroes each element with probability p, and scales the rest by 1 / (1 - p).
Tensor dropout(const Input& x, double p);

// ---- Pointwise

// Floating-point to integer truncates and saturates, and takes NaN to 0.
Tensor astype(const Input& x, DType dtype);

Tensor operator-(const Input& x);
Tensor abs(const Input& x);
Tensor sign(const Input& x);
Tensor floor(const Input& x);
Tensor ceil(const Input& x);
// Halves round to even.
Tensor round(const Input& x);
Tensor square(const Input& x);
Tensor sqrt(const Input& x);
Tensor rsqrt(const Input& x);
Tensor exp(const Input& x);
Tensor expm1(const Input& x);
Tensor log(const Input& x);
Tensor log1p(const Input& x);
Tensor sin(const Input& x);
Tensor cos(const Input& x);
Tensor tanh(const Input& x);
Tensor erf(const Input& x);
Tensor sigmoid(const Input& x);
Tensor relu(const Input& x);
Tensor silu(const Input& x);
Tensor softplus(const Input& x);
Tensor gelu(const Input& x);
// The tanh approximation of gelu, which GPT-2 uses.
Tensor gelu_tanh(const Input& x);
Tensor isnan(const Input& x);
Tensor isfinite(const Input& x);

// Integer arithmetic wraps around.
Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
// True division: integers give f32.
Tensor operator/(const Operand& a, const Operand& b);
// `x += y` is `x = x + y`: it rebinds a tensor, and assigns to a parameter or buffer.
template <std::convertible_to<Tensor> T>
T& operator+=(T& x, const Operand& y) {
  x = Input(Operand(x, y.site) + y, y.site);
  return x;
}
template <std::convertible_to<Tensor> T>
T& operator-=(T& x, const Operand& y) {
  x = Input(Operand(x, y.site) - y, y.site);
  return x;
}
template <std::convertible_to<Tensor> T>
T& operator*=(T& x, const Operand& y) {
  x = Input(Operand(x, y.site) * y, y.site);
  return x;
}
template <std::convertible_to<Tensor> T>
T& operator/=(T& x, const Operand& y) {
  x = Input(Operand(x, y.site) / y, y.site);
  return x;
}
// Python's // and %. An integer divided by zero gives 0 for both.
Tensor floor_divide(const Operand& a, const Operand& b);
Tensor remainder(const Operand& a, const Operand& b);
// An integer base needs a floating-point exponent, or a number that is not negative.
Tensor pow(const Operand& base, const Operand& exponent);
// NaN wins. On a tie each side gets half of the gradient.
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clamp(const Input& x, const Operand& low, const Operand& high);

Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

// Logical on booleans, bitwise on integers.
Tensor operator~(const Input& x);
Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator^(const Operand& a, const Operand& b);

Tensor where(const Input& condition, const Operand& if_true, const Operand& if_false);

// ---- Reductions

// One axis, several, or by default all.
struct Axes {
  Axes() = default;
  Axes(bool keep_dims) = delete;
  Axes(int axis) : list(std::vector{axis}) {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}

  std::optional<std::vector<int>> list;
};

// Integers and booleans sum to i64.
Tensor sum(const Input& x, const Axes& axes = {}, bool keep_dims = false);
Tensor mean(const Input& x, const Axes& axes = {}, bool keep_dims = false);
// Its gradient is right at zeros. Integers and booleans give i64.
Tensor prod(const Input& x, const Axes& axes = {}, bool keep_dims = false);
// Divides by the count minus `correction`.
Tensor var(const Input& x, const Axes& axes = {}, bool keep_dims = false, int correction = 1);
// NaN wins. Ties share the gradient equally.
Tensor amax(const Input& x, const Axes& axes = {}, bool keep_dims = false);
Tensor amin(const Input& x, const Axes& axes = {}, bool keep_dims = false);
Tensor any(const Input& x, const Axes& axes = {}, bool keep_dims = false);
Tensor all(const Input& x, const Axes& axes = {}, bool keep_dims = false);
Tensor logsumexp(const Input& x, const Axes& axes = {}, bool keep_dims = false);
// The first position of the extreme value.
Tensor argmax(const Input& x, int axis, bool keep_dims = false);
Tensor argmin(const Input& x, int axis, bool keep_dims = false);
Tensor cumsum(const Input& x, int axis);
Tensor softmax(const Input& x, int axis = -1);
Tensor log_softmax(const Input& x, int axis = -1);

// ---- Matrix products

// As in NumPy: leading axes broadcast, and either side may be a vector.
Tensor matmul(const Input& a, const Input& b);
// x[..., in] times the transpose of weight[out, in], plus bias[out] if it is defined.
Tensor linear(const Input& x, const Tensor& weight, const Tensor& bias = {});
// Sums of products as in NumPy, such as "bij,bjk->bik" or "...i,...i", run as matrix products.
Tensor einsum(std::string_view spec, const std::vector<Tensor>& operands,
              Site site = Site::current());

// ---- Convolution and pooling, over [batch, channels, length] or [batch, channels, height, width]

// One number for each spatial axis, or one for all.
struct Extents {
  Extents(std::int64_t all) : list{all} {}
  Extents(std::int64_t height, std::int64_t width) : list{height, width} {}

  std::vector<std::int64_t> list;
  void fields(auto& visit) { visit("list", list); }
};

struct ConvOptions {
  Extents stride = 1;
  // Zeros on both sides.
  Extents padding = 0;
  Extents dilation = 1;
  std::int64_t groups = 1;

  void fields(auto& visit) {
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("groups", groups);
  }
};

// As in PyTorch, with weight[out, channels / groups, window...] and bias[out] if it is defined.
Tensor conv1d(const Input& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});
Tensor conv2d(const Input& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

struct PoolOptions {
  // By default, the window.
  std::optional<Extents> stride;
  // On both sides, and at most half the window.
  Extents padding = 0;

  void fields(auto& visit) {
    visit("stride", stride);
    visit("padding", padding);
  }
};

// NaN wins. On a tie the first element gets the gradient.
Tensor max_pool1d(const Input& x, const Extents& window, const PoolOptions& options = {});
Tensor max_pool2d(const Input& x, const Extents& window, const PoolOptions& options = {});
// Padding counts as zeros.
Tensor avg_pool1d(const Input& x, const Extents& window, const PoolOptions& options = {});
Tensor avg_pool2d(const Input& x, const Extents& window, const PoolOptions& options = {});

// ---- Views. They compile to strides, not copies.

// One extent may be -1, to be worked out from the others.
Tensor reshape(const Input& x, Shape shape);
Tensor broadcast_to(const Input& x, const Shape& shape);
Tensor permute(const Input& x, const std::vector<int>& order);
Tensor transpose(const Input& x, int axis_a = -2, int axis_b = -1);
Tensor squeeze(const Input& x, int axis);
Tensor unsqueeze(const Input& x, int axis);
Tensor flip(const Input& x, int axis);
// Python's x[start:stop:step] on one axis, with a positive step.
Tensor slice(const Input& x, int axis, std::int64_t start, std::int64_t stop,
             std::int64_t step = 1);
// One position on an axis, which is dropped.
Tensor select(const Input& x, int axis, std::int64_t index);
// Equal parts.
std::vector<Tensor> chunk(const Input& x, int parts, int axis);

// ---- Joining and indexing. An index outside 0, ..., extent - 1 is an error when the step runs,
// before it writes any state.

Tensor concat(const std::vector<Tensor>& parts, int axis, Site site = Site::current());
Tensor stack(const std::vector<Tensor>& parts, int axis, Site site = Site::current());
Tensor pad(const Input& x, int axis, std::int64_t before, std::int64_t after, Scalar value = 0);
// out[i, j] = x[indices[i, j], j] for axis 0. The other axes of x and indices broadcast.
Tensor gather(const Input& x, int axis, const Tensor& indices);
// x, with updates[i, j] added at [indices[i, j], j] for axis 0. Indices broadcast to the updates,
// whose other axes are those of x.
Tensor scatter_add(const Input& x, int axis, const Tensor& indices, const Tensor& updates);
// The slices of x at `indices`, whose axes take the place of `axis`: an embedding look-up.
Tensor take(const Input& x, const Tensor& indices, int axis = 0);

// ---- Composites

// Both normalize the last axis. An undefined weight or bias is left out.
Tensor rms_norm(const Input& x, const Tensor& weight = {}, double eps = 1e-6);
Tensor layer_norm(const Input& x, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

struct AttentionOptions {
  // Query i sees keys 0, ..., i + (keys - queries): the last query sees every key.
  bool causal = false;
  // Broadcasts to [..., heads, queries, keys]. A boolean says which keys a query sees; a
  // floating-point mask is added to the scores.
  Tensor mask;
  double dropout = 0;
  // By default 1 / sqrt(width).
  std::optional<double> scale;
  // With `causal`: a query sees only so many keys, the last of which is at its own position.
  std::optional<std::int64_t> window;
  // For rows that hold several documents: integers that broadcast to [..., length], with no axis
  // for the heads. A query sees only the keys whose number equals its own.
  Tensor documents;

  void fields(auto& visit) {
    visit("causal", causal);
    visit("mask", mask);
    visit("dropout", dropout);
    visit("scale", scale);
    visit("window", window);
    visit("documents", documents);
  }
};

// Scaled dot-product attention over [..., heads, length, width], in tiles. Keys and values may
// have fewer heads than queries (grouped queries). A query that sees no key gives zeros.
Tensor attention(const Input& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

// `none` gives each element's own loss.
enum class Reduction : std::uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  // The mean is over the labels that are not ignored, and is NaN if there are none.
  Reduction reduction = Reduction::mean;
  std::int64_t ignore_index = -100;
  // The share of each label that is spread evenly over all the classes.
  double label_smoothing = 0;
  // [classes], or undefined: scales each class's loss, and what its labels count for in the mean.
  Tensor weight;

  void fields(auto& visit) {
    visit("reduction", reduction);
    visit("ignore_index", ignore_index);
    visit("label_smoothing", label_smoothing);
    visit("weight", weight);
  }
};

// For logits[..., classes], and integer labels[...] or probabilities[..., classes].
Tensor cross_entropy(const Input& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});
// cross_entropy(linear(x, weight), labels), holding only a chunk of the logits at a time. It takes
// integer labels and no class weights, and gives a mean or a sum.
Tensor linear_cross_entropy(const Input& x, const Tensor& weight, const Tensor& labels,
                            const CrossEntropyOptions& options = {});

}  // namespace gradatim
