// resume_live FOLDER: trains ten steps, and saves after five and after ten.
#include <gradatim/gradatim.h>

#include <cstdio>

#include "batch.h"

using namespace gradatim;

namespace {

struct Net : nn::Module<Net> {
  nn::Conv2d conv{1, 16, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm norm{16};
  nn::Dropout dropout{0.3};
  nn::Linear hidden{16 * SIDE * SIDE / 4, 96}, head{96, CLASSES};

  void fields(auto& visit) {
    visit("conv", conv);
    visit("norm", norm);
    visit("dropout", dropout);
    visit("hidden", hidden);
    visit("head", head);
  }
  Tensor forward(const Tensor& pictures) {
    const Tensor features = avg_pool2d(tanh(norm(conv(pictures))), 2);
    return head(dropout(gelu(hidden(reshape(features, {ROWS, -1})))));
  }
};

}  // namespace

int main(int /*argc*/, char** argv) {
  Net net;
  AdamW optimizer(net, {.lr = 1e-3, .clip = 1});
  auto step = compile([&](const Tensor& pictures, const Tensor& labels) {
    Tensor loss = cross_entropy(net(pictures), labels);
    optimizer.update(grad(loss, net));
    return loss;
  });

  std::vector<float> pictures(PIXELS);
  std::vector<std::int64_t> labels(ROWS);
  for (int done = 0; done < 10; ++done) {
    for (int i = 0; i < PIXELS; ++i) pictures[i] = pixel(done, i);
    for (int row = 0; row < ROWS; ++row) labels[row] = label(done, row);
    std::printf(
        "%a\n",
        step(tensor(pictures, {ROWS, 1, SIDE, SIDE}), tensor(labels, {ROWS})).item<float>());
    if (done % 5 == 4)
      step.save(std::filesystem::path(argv[1]) / (std::to_string(done + 1) + ".gstep"));
  }
}
