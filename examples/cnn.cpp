// Trains a small CNN with BatchNorm, and tests it on new pictures.
#include "cnn.h"

#include <iostream>

using namespace gradatim;

int main() {
  cnn::Net net;
  SGD optimizer(net, {.lr = 0.05, .momentum = 0.9});
  // The step draws its own pictures, and moves BatchNorm's running statistics as it trains.
  auto step = compile(
      [&] {
        const auto [pictures, labels] = cnn::draw_batch(32);
        Tensor loss = cross_entropy(net(pictures), labels);
        optimizer.update(grad(loss, net));
        return loss;
      },
      {.record_once = true});
  for (int i = 0; i <= 100; ++i) {
    const auto loss = step().item<float>();
    if (i % 20 == 0) std::cout << "step " << i << "  loss " << loss << '\n';
  }

  net.eval();
  const auto [pictures, labels] = cnn::draw_batch(256);
  const auto accuracy = mean(astype(argmax(net(pictures), 1) == labels, DType::f32)).item<float>();
  std::cout << "accuracy " << accuracy << '\n';
  return accuracy > 0.9 ? 0 : 1;
}
