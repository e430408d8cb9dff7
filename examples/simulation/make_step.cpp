// Writes the step file that simulation.c and simulation.f90 train: a network that learns the
// acceleration of a pendulum from its angle and speed.
#include <gradatim/gradatim.h>

#include <iostream>

using namespace gradatim;

namespace {

constexpr std::int64_t kPendulums = 32;

struct Surrogate : nn::Module<Surrogate> {
  nn::Linear hidden{2, 32}, out{32, 1};

  void fields(auto& visit) {
    visit("hidden", hidden);
    visit("out", out);
  }
  Tensor forward(const Tensor& motion) const { return squeeze(out(tanh(hidden(motion))), 1); }
};

}  // namespace

int main(int argc, char** argv) {
  Surrogate model;
  AdamW optimizer(model, {.lr = 0.01});
  const auto train = [&](const Tensor& motion, const Tensor& acceleration) {
    Tensor loss = mse_loss(model(motion), acceleration);
    optimizer.update(grad(loss, model));
    return loss;
  };

  ExportedStep step;
  step.add("train", train, zeros({kPendulums, 2}), zeros({kPendulums}));
  step.add("predict", model, zeros({1, 2}));
  const char* path = argc > 1 ? argv[1] : "pendulum.gstep";
  step.save(path);
  std::cout << "Saved " << path << '\n';
}
