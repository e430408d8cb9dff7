// A physics-informed neural network. It solves the heat equation u_t = k u_xx on the unit square,
// from u(x, 0) = sin(pi x) and with both ends held at 0, and never sees the solution.
//
//   gradatim-pinn [cpu | cuda]
#include <gradatim/gradatim.h>

#include <iostream>
#include <numbers>

using namespace gradatim;

constexpr double kPi = std::numbers::pi;
constexpr double kDiffusivity = 0.1;
constexpr int kSteps = 1500;
constexpr int kPoints = 128;

int main(int argc, char** argv) {
  const Device device = Device::parse(argc > 1 ? argv[1] : "cpu");
  nn::Sequential net{nn::Linear(2, 24), tanh, nn::Linear(24, 24), tanh, nn::Linear(24, 1)};
  const auto temperature = [&](const Tensor& x, const Tensor& t) {
    return squeeze(net(stack({x, t}, -1) * 4 - 2), -1);
  };

  AdamW optimizer(net, {.weight_decay = 0});
  const auto train = [&] {
    // Every step draws new points.
    const Tensor x = rand({kPoints});
    const Tensor t = rand({kPoints});
    // Each point has its own output, so the gradient of their sum is each one's own derivative.
    const std::vector<Tensor> slopes = grad(sum(temperature(x, t)), {x, t});
    const Tensor u_xx = grad(sum(slopes[0]), x);
    const Tensor physics = mse_loss(slopes[1], kDiffusivity * u_xx);

    const Tensor start = mse_loss(temperature(x, zeros_like(t)), sin(kPi * x));
    const Tensor ends = mean(square(temperature(round(x), t)));
    Tensor loss = physics + start + ends;
    optimizer.update(grad(loss, net));
    return loss;
  };
  // The step does the same on every call, so it is recorded only once.
  auto step = compile(train, {.record_once = true, .device = device});

  const LrSchedule schedule = cosine_schedule(1e-2, 1e-4, kSteps);
  for (int i = 0; i < kSteps; ++i) {
    optimizer.set_lr(schedule(i));
    const Tensor loss = step();
    if (i % 250 == 0) std::cout << "step " << i << "  loss " << loss.item<float>() << '\n';
  }

  const Tensor x = linspace(0, 1, 101);
  const Tensor t = full({101}, 0.5);
  const Tensor exact = exp(-kDiffusivity * kPi * kPi * t) * sin(kPi * x);
  const auto error = (norm(temperature(x, t) - exact) / norm(exact)).item<float>();
  std::cout << "relative error at t = 0.5: " << error << '\n';
  save_weights(net, "pinn.safetensors");
  return error < 0.02 ? 0 : 1;
}
