// A small convolutional network, and pictures for it to tell apart.
#pragma once

#include <gradatim/gradatim.h>

#include <numbers>

namespace cnn {

using namespace gradatim;

inline constexpr std::int64_t kSide = 16;
inline constexpr std::int64_t kClasses = 4;

struct Net : nn::Module<Net> {
  nn::Conv2d conv1{1, 8, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm norm1{8};
  nn::Conv2d conv2{8, 16, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm norm2{16};
  nn::Linear head{16 * 2 * 2, kClasses};

  void fields(auto& visit) {
    visit("conv1", conv1);
    visit("norm1", norm1);
    visit("conv2", conv2);
    visit("norm2", norm2);
    visit("head", head);
  }

  // [batch, 1, side, side] to [batch, classes].
  Tensor forward(const Tensor& pictures) {
    Tensor x = max_pool2d(relu(norm1(conv1(pictures))), 2);
    x = avg_pool2d(relu(norm2(conv2(x))), 4);
    return head(reshape(x, {x.size(0), -1}));
  }
};

struct Batch {
  Tensor pictures, labels;
};

// Noisy stripes. The label says in which of four directions they run.
inline Batch draw_batch(std::int64_t count) {
  const Tensor labels = randint(0, kClasses, {count});
  const Tensor angle = reshape(labels, {count, 1, 1, 1}) * (std::numbers::pi / kClasses);
  const Tensor across = arange(kSide) * cos(angle) + unsqueeze(arange(kSide), 1) * sin(angle);
  const Tensor stripes = sin(1.5 * across + 6 * rand({count, 1, 1, 1}));
  return {stripes + randn(stripes.shape()), labels};
}

}  // namespace cnn
