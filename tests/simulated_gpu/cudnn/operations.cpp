#include "cudnn/operations.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "base/half.h"
#include "host_work.h"
#include "tf32.h"

namespace gradatim::simulated_gpu {
namespace {

using namespace cuda::cudnn;
using Index = std::int64_t;

float rounded(float x, DataType dtype) {
  return dtype == DataType::bf16 ? bf16_to_f32(f32_to_bf16(x)) : f16_to_f32(f32_to_f16(x));
}

// A dense f32 copy of a tensor in device memory.
class HostTensor {
 public:
  HostTensor(const char* name, const Layout& layout, DataType dtype, std::uint64_t address)
      : layout_(layout), dtype_(dtype), size_(dtype == DataType::f32 ? 4 : 2) {
    Index last = 0;
    for (int axis = 0; axis < 4; ++axis) last += (extent(axis) - 1) * layout.strides[axis];
    memory_ = device_span<std::byte>(name, address, (last + 1) * size_, kTensorAlignment);
    elements_.resize(extent(0) * extent(1) * extent(2) * extent(3));
  }

  Index extent(int axis) const { return layout_.shape[axis]; }
  std::span<float> elements() { return elements_; }
  float* row(Index i, Index j, Index k) {
    return &elements_[((i * extent(1) + j) * extent(2) + k) * extent(3)];
  }

  void load() {
    for_each([&](float& x, std::byte* at) {
      std::uint16_t bits = 0;
      std::memcpy(dtype_ == DataType::f32 ? static_cast<void*>(&x) : &bits, at, size_);
      if (dtype_ != DataType::f32)
        x = dtype_ == DataType::bf16 ? bf16_to_f32(bits) : f16_to_f32(bits);
    });
  }

  void store() {
    for_each([&](const float& x, std::byte* at) {
      const std::uint16_t bits = dtype_ == DataType::bf16 ? f32_to_bf16(x) : f32_to_f16(x);
      std::memcpy(at, dtype_ == DataType::f32 ? static_cast<const void*>(&x) : &bits, size_);
    });
  }

  // The real library may write a result before it has read its operands. Poisoning the result
  // first shows any overlap between them.
  void poison() {
    for_each([&](float& /*x*/, std::byte* at) { std::fill_n(at, size_, kPoison); });
  }

 private:
  void for_each(const auto& visit) {
    const auto& step = layout_.strides;
    float* x = elements_.data();
    for (Index i = 0; i < extent(0); ++i)
      for (Index j = 0; j < extent(1); ++j)
        for (Index k = 0; k < extent(2); ++k)
          for (Index l = 0; l < extent(3); ++l)
            visit(*x++, &memory_[(i * step[0] + j * step[1] + k * step[2] + l * step[3]) * size_]);
  }

  Layout layout_;
  DataType dtype_;
  Index size_;
  std::span<std::byte> memory_;
  std::vector<float> elements_;
};

float dot(const float* a, const float* b, Index count) {
  return std::inner_product(a, a + count, b, 0.0F);
}

void add_scaled(float* to, float factor, const float* from, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
}

// As in a flash kernel, the weights and the scores' gradient are rounded for their products.
class Attention {
 public:
  Attention(const Description& description, const Addresses& addresses)
      : description_(description),
        is_backward_(description.operation == Operation::attention_backward) {
    constexpr std::array kNames{"Q", "K", "V", "O", "Stats", "dO", "dQ", "dK", "dV"};
    for (int i = 0; i < (is_backward_ ? kMaxTensors : kOutputGradient); ++i) {
      tensors_.emplace_back(kNames[i], description.tensors[i],
                            i == kLogSumExp ? DataType::f32 : description.dtype, addresses[i]);
    }
  }

  void run() {
    const std::size_t input_count = is_backward_ ? kQueryGradient : kOutput;
    const std::span results = std::span(tensors_).subspan(input_count);
    for (HostTensor& result : results) result.poison();
    for (HostTensor& input : std::span(tensors_).first(input_count)) input.load();
    for (batch_ = 0; batch_ < tensors_[kQuery].extent(0); ++batch_)
      for (head_ = 0; head_ < tensors_[kQuery].extent(1); ++head_)
        for (query_ = 0; query_ < tensors_[kQuery].extent(2); ++query_)
          is_backward_ ? backward() : forward();
    for (HostTensor& result : results) result.store();
  }

 private:
  void forward() {
    std::vector<float> scores;
    for (Index key = first_key(); key < end_key(); ++key) scores.push_back(score(key));
    const float most = std::ranges::max(scores);
    float total = 0;
    for (const float score : scores) total += std::exp(score - most);
    *of_query(kLogSumExp) = most + std::log(total);
    for (Index key = first_key(); key < end_key(); ++key) {
      const float power = rounded(std::exp(scores[key - first_key()] - most), description_.dtype);
      add_scaled(of_query(kOutput), power / total, of_key(kValue, key), width(kValue));
    }
  }

  void backward() {
    const float* d_output = of_query(kOutputGradient);
    const float mean = dot(d_output, of_query(kOutput), width(kValue));
    for (Index key = first_key(); key < end_key(); ++key) {
      const float weight = std::exp(score(key) - *of_query(kLogSumExp));
      const float d_weight = dot(d_output, of_key(kValue, key), width(kValue));
      const float slope =
          rounded(weight * (d_weight - mean) * description_.scale, description_.dtype);
      add_scaled(of_query(kQueryGradient), slope, of_key(kKey, key), width(kKey));
      add_scaled(of_key(kKeyGradient, key), slope, of_query(kQuery), width(kKey));
      add_scaled(of_key(kValueGradient, key), rounded(weight, description_.dtype), d_output,
                 width(kValue));
    }
  }

  Index end_key() const {
    const Index keys = tensors_[kKey].extent(2);
    return description_.causal ? query_ + 1 + keys - tensors_[kQuery].extent(2) : keys;
  }
  Index first_key() const {
    return description_.window > 0 ? std::max<Index>(end_key() - description_.window, 0) : 0;
  }
  float score(Index key) {
    return dot(of_query(kQuery), of_key(kKey, key), width(kKey)) * description_.scale;
  }
  Index width(int tensor) const { return tensors_[tensor].extent(3); }
  float* of_query(int tensor) { return tensors_[tensor].row(batch_, head_, query_); }
  float* of_key(int tensor, Index key) {
    const Index group = tensors_[kQuery].extent(1) / tensors_[kKey].extent(1);
    return tensors_[tensor].row(batch_, head_ / group, key);
  }

  const Description& description_;
  bool is_backward_;
  std::vector<HostTensor> tensors_;
  Index batch_ = 0, head_ = 0, query_ = 0;
};

// Calls `visit` with the pixel, the weight and the feature of each multiplication.
void for_each_tap(const Description& d, HostTensor& image, HostTensor& filters,
                  HostTensor& features, const auto& visit) {
  const Index channels = filters.extent(1);
  const Index filters_per_group = filters.extent(0) / (image.extent(1) / channels);
  const auto slide = [&](Index n, Index filter, Index channel, Index i, Index j) {
    float& weight = filters.row(filter, channel, i)[j];
    for (Index y = 0; y < features.extent(2); ++y) {
      const Index row = y * d.stride[0] + i * d.dilation[0] - d.padding[0];
      if (row < 0 || row >= image.extent(2)) continue;
      float* pixels = image.row(n, filter / filters_per_group * channels + channel, row);
      for (Index x = 0; x < features.extent(3); ++x) {
        const Index column = x * d.stride[1] + j * d.dilation[1] - d.padding[1];
        if (column >= 0 && column < image.extent(3))
          visit(pixels[column], weight, features.row(n, filter, y)[x]);
      }
    }
  };
  for (Index n = 0; n < image.extent(0); ++n)
    for (Index filter = 0; filter < filters.extent(0); ++filter)
      for (Index channel = 0; channel < channels; ++channel)
        for (Index i = 0; i < filters.extent(2); ++i)
          for (Index j = 0; j < filters.extent(3); ++j) slide(n, filter, channel, i, j);
}

// An implicit product takes every weight for every pixel, with a zero for a feature that does not
// exist. A weight that is not finite thus also spoils the pixels that it never met.
void add_products_with_zeros(const Description& d, HostTensor& image, HostTensor& filters,
                             HostTensor& features) {
  const Index channels = filters.extent(1);
  const Index filters_per_group = filters.extent(0) / (image.extent(1) / channels);
  const auto meets = [&](int axis, Index pixel, Index tap) {
    const Index start = pixel + d.padding[axis] - tap * d.dilation[axis];
    return start >= 0 && start % d.stride[axis] == 0 &&
           start / d.stride[axis] < features.extent(2 + axis);
  };
  const auto spread = [&](float weight, Index channel, Index i, Index j) {
    if (std::isfinite(weight)) return;
    for (Index n = 0; n < image.extent(0); ++n)
      for (Index y = 0; y < image.extent(2); ++y)
        for (Index x = 0; x < image.extent(3); ++x)
          if (!meets(0, y, i) || !meets(1, x, j)) image.row(n, channel, y)[x] += weight * 0;
  };
  for (Index filter = 0; filter < filters.extent(0); ++filter)
    for (Index c = 0; c < channels; ++c)
      for (Index i = 0; i < filters.extent(2); ++i)
        for (Index j = 0; j < filters.extent(3); ++j)
          spread(filters.row(filter, c, i)[j], filter / filters_per_group * channels + c, i, j);
}

}  // namespace

void run_attention(const Description& description, const Addresses& addresses) {
  Attention(description, addresses).run();
}

void run_convolution(const Description& description, const Addresses& addresses) {
  const auto tensor = [&](const char* name, int i) {
    return HostTensor(name, description.tensors[i], description.dtype, addresses[i]);
  };
  HostTensor image = tensor("X", kImage);
  HostTensor filters = tensor("W", kFilters);
  HostTensor features = tensor("Y", kFeatures);
  const auto compute = [&](HostTensor& result, HostTensor& a, HostTensor& b, const auto& visit) {
    result.poison();
    a.load();
    b.load();
    if (description.allows_tf32) {
      round_to_tf32(a.elements());
      round_to_tf32(b.elements());
    }
    for_each_tap(description, image, filters, features, visit);
    if (&result == &image) add_products_with_zeros(description, image, filters, features);
    result.store();
  };
  if (description.operation == Operation::convolution_forward) {
    compute(features, image, filters, [](float x, float w, float& y) { y += x * w; });
  } else if (description.operation == Operation::convolution_image_gradient) {
    compute(image, filters, features, [](float& x, float w, float y) { x += w * y; });
  } else {
    compute(filters, image, features, [](float x, float& w, float y) { w += x * y; });
  }
}

}  // namespace gradatim::simulated_gpu
