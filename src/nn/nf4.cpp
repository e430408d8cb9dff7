#include <gradatim/nn.h>
#include <gradatim/ops.h>

#include <span>

#include "nn/require.h"

namespace gradatim::nn {
namespace {

constexpr std::int64_t kBlock = Nf4Weight::kBlockSize;

// The blocks in each half of a weight of so many elements.
std::int64_t blocks_per_half(std::int64_t count) { return (count + 2 * kBlock - 1) / (2 * kBlock); }

// The elements of `x` in that shape, followed by as many zeros as fill it.
Tensor padded_to(const Tensor& x, const Shape& shape) {
  const std::int64_t missing = zeros(shape).numel() - x.numel();
  return reshape(missing == 0 ? x : pad(reshape(x, {-1}), 0, 0, missing), shape);
}

// table[index], for the index with these bits, the highest first. Unlike a gather, it fuses.
Tensor look_up(std::span<const float> table, std::span<const Tensor> bits) {
  if (bits.size() == 1) return where(bits[0], table[1], table[0]);
  const std::size_t half = table.size() / 2;
  const Tensor low = look_up(table.first(half), bits.subspan(1));
  return where(bits[0], look_up(table.subspan(half), bits.subspan(1)), low);
}

// The index of the level nearest to each element, by bisection, times `unit`. A tie goes down.
Tensor nearest_level(const Tensor& x, int unit) {
  const auto& levels = Nf4Weight::kLevels;
  std::vector<Tensor> bits;
  Tensor index;
  for (std::size_t step = levels.size() / 2; step > 0; step /= 2) {
    std::vector<float> bounds;
    for (std::size_t above = step; above < levels.size(); above += 2 * step)
      bounds.push_back((levels[above - 1] + levels[above]) / 2);
    bits.push_back(x > (bits.empty() ? full({}, bounds[0]) : look_up(bounds, bits)));
    const Tensor term = where(bits.back(), full({}, static_cast<int>(step) * unit, DType::u8), 0);
    index = index.defined() ? index | term : term;
  }
  return index;
}

Parameter frozen(const Tensor& value) {
  Parameter parameter(value);
  parameter.freeze();
  return parameter;
}

}  // namespace

Nf4Weight Nf4Weight::quantize(const Tensor& weight) {
  require(weight.rank() == 2 && is_floating(weight.dtype()), "NF4: the weight is ",
          to_string(weight.dtype()), weight.shape(), ", but must be a floating-point matrix");
  const Tensor blocks = padded_to(weight, {2, blocks_per_half(weight.numel()), kBlock});
  const Tensor scales = amax(abs(astype(blocks, DType::f32)), -1, /*keep_dims=*/true);
  // A product with the reciprocal rounds as in bitsandbytes, and a quotient would not.
  const Tensor reciprocals = 1 / maximum(scales, 1e-38);
  const auto half = [&](int which, int unit) {
    const Tensor values = astype(select(blocks, 0, which), DType::f32);
    return nearest_level(values * select(reciprocals, 0, which), unit);
  };
  const Tensor first = half(0, 16);
  return {frozen(first | half(1, 1)), frozen(scales), weight.size(0), weight.size(1)};
}

Nf4Weight Nf4Weight::from_bitsandbytes(const Tensor& pairs, const Tensor& absmax, std::int64_t rows,
                                       std::int64_t columns) {
  const std::int64_t count = rows * columns;
  require(pairs.dtype() == DType::u8 && pairs.numel() == (count + 1) / 2 &&
              absmax.dtype() == DType::f32 && absmax.numel() == (count + kBlock - 1) / kBlock,
          "NF4: ", to_string(pairs.dtype()), pairs.shape(), " and ", to_string(absmax.dtype()),
          absmax.shape(), " are not the u8 codes and f32 scales of ", rows, " x ", columns,
          " elements");
  const std::int64_t blocks = blocks_per_half(count);
  const Tensor halves = padded_to(pairs, {2, blocks, kBlock / 2});
  const Tensor first = select(halves, 0, 0);
  const Tensor second = select(halves, 0, 1);
  // Vectors can multiply, but have no division of integers.
  const Tensor even = (first & 0xF0) | astype(astype(second, DType::f32) * 0.0625, DType::u8);
  const Tensor odd = (first * 16) | (second & 0x0F);
  return {frozen(reshape(stack({even, odd}, -1), {blocks, kBlock})),
          frozen(padded_to(absmax, {2, blocks, 1})), rows, columns};
}

// All of it is one kernel. passes/memory/unpacking.h knows it by the broadcast of the codes.
Tensor Nf4Weight::dequantize() const {
  const Tensor own_bits =
      where(reshape(arange(2), {2, 1, 1}) == 0, full({}, 0xF0, DType::u8), 0x0F);
  const Tensor nibbles = codes & own_bits;
  std::vector<Tensor> bits;
  for (const int bit : {0x88, 0x44, 0x22, 0x11}) bits.push_back((nibbles & bit) != 0);
  const Tensor all = look_up(kLevels, bits) * scales;
  const std::int64_t count = rows * columns;
  return reshape(all.numel() == count ? all : slice(reshape(all, {-1}), 0, 0, count),
                 {rows, columns});
}

}  // namespace gradatim::nn
