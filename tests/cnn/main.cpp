// Trains the example's CNN for ten steps, and prints all that test_cnn.py needs to do the same.
#include <fmt/ranges.h>

#include "cnn.h"

using namespace gradatim;

namespace {

void print(const std::string& name, const Tensor& x) {
  fmt::println(R"(["{}", {}, {}])", name, x.shape(), x.to_vector<double>());
}

void print_state(const std::string& prefix, cnn::Net& net) {
  for (const auto& [path, parameter] : net.named_parameters()) print(prefix + path, *parameter);
  for (const auto& [path, buffer] : net.named_buffers()) print(prefix + path, *buffer);
}

}  // namespace

int main() {
  cnn::Net net;
  SGD optimizer(net, {.lr = 0.05, .momentum = 0.9});
  auto step = compile([&](const cnn::Batch& batch) {
    Tensor loss = cross_entropy(net(batch.pictures), batch.labels);
    optimizer.update(grad(loss, net));
    return loss;
  });
  print_state("before.", net);
  cnn::Batch batch;
  for (int i = 0; i < 10; ++i) {
    batch = cnn::draw_batch(12);
    print(fmt::format("pictures.{}", i), batch.pictures);
    print(fmt::format("labels.{}", i), batch.labels);
    print(fmt::format("loss.{}", i), step(batch));
  }
  print_state("after.", net);
  net.eval();
  print("logits", net(batch.pictures));
}
