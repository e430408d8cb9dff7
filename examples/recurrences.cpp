// Trains two recurrences through `scan`: an LSTM, and a neural ODE in f64.
#include <iostream>

#include "cells.h"

using namespace gradatim;

namespace {

// Whether the loss fell to half.
bool train(const char* name, Tensor (*loss_of)(const cells::Tensors&, const cells::Tensors&),
           const std::vector<Shape>& shapes, const Tensor& xs) {
  std::vector<Parameter> weights;
  for (const Shape& shape : shapes) weights.emplace_back(0.1 * randn(shape, xs.dtype()));
  std::vector<Parameter*> parameters;
  for (Parameter& weight : weights) parameters.push_back(&weight);

  AdamW optimizer(parameters, {.lr = 1e-2});
  auto step = compile([&] {
    Tensor loss = loss_of({weights.begin(), weights.end()}, {xs});
    optimizer.update(grad(loss, parameters));
    return loss;
  });
  const auto first = step().item<double>();
  double last = first;
  for (int i = 0; i < 30; ++i) last = step().item<double>();
  std::cout << name << ": the loss fell from " << first << " to " << last << '\n'
            << step.report() << '\n';
  return last < first / 2;
}

}  // namespace

int main() {
  const bool lstm =
      train("LSTM", cells::lstm, {{32, 128}, {32, 128}, {128}}, evaluate(randn({200, 8, 32})));
  const bool ode = train("Runge-Kutta", cells::rk4, {{4, 32}, {32}, {32, 4}},
                         evaluate(randn({300, 8, 4}, DType::f64)));
  return lstm && ode ? 0 : 1;
}
