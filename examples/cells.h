// Recurrences written as a user would write them: each is the loss of a cell under `scan`. The
// compiler knows none of them by name.
#pragma once

#include <gradatim/gradatim.h>

namespace cells {

using namespace gradatim;
using Tensors = std::vector<Tensor>;

// A GRU with a layer norm. Weights: two of [width, 3 * width]. xs: [length, batch, width].
inline Tensor gru(const Tensors& weights, const Tensors& xs) {
  const auto cell = [&](const Tensor& h, const Tensor& x) {
    const Tensors from_x = chunk(matmul(x, weights[0]), 3, -1);
    const Tensors from_h = chunk(layer_norm(matmul(h, weights[1])), 3, -1);
    const Tensor reset = sigmoid(from_x[0] + from_h[0]);
    const Tensor keep = sigmoid(from_x[1] + from_h[1]);
    const Tensor next = (1 - keep) * tanh(from_x[2] + reset * from_h[2]) + keep * h;
    return std::pair{next, next};
  };
  return mean(square(scan(cell, zeros({xs[0].size(1), xs[0].size(2)}), xs[0]).second));
}

// Weights: two of [width, 4 * width], and a bias. xs: [length, batch, width].
inline Tensor lstm(const Tensors& weights, const Tensors& xs) {
  const auto cell = [&](const std::pair<Tensor, Tensor>& carry, const Tensor& x) {
    const auto& [h, c] = carry;
    const Tensors gates = chunk(matmul(x, weights[0]) + matmul(h, weights[1]) + weights[2], 4, -1);
    const Tensor memory = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    const Tensor output = sigmoid(gates[3]) * tanh(memory);
    return std::pair{std::pair{output, memory}, output};
  };
  const Tensor start = zeros({xs[0].size(1), xs[0].size(2)});
  return mean(square(scan(cell, std::pair{start, start}, xs[0]).second));
}

// A selective state-space layer. Weights: the logs of the rates, [width, state]. xs: the input and
// the step size, [length, batch, width], and what writes and reads the state, [length, batch,
// state].
inline Tensor ssm(const Tensors& weights, const Tensors& xs) {
  const auto cell = [&](const Tensor& h, const Tensors& x) {
    const Tensor dt = unsqueeze(softplus(x[1]), -1);
    const Tensor next =
        exp(-dt * exp(weights[0])) * h + dt * unsqueeze(x[0], -1) * unsqueeze(x[2], 1);
    return std::pair{next, sum(next * unsqueeze(x[3], 1), -1)};
  };
  return mean(square(scan(cell, zeros({xs[0].size(1), xs[0].size(2), xs[2].size(2)}), xs).second));
}

// Fourth-order Runge-Kutta on dy/dt = mlp(y) + force, in f64. Weights: [state, width], [width] and
// [width, state]. xs: the force, [length, batch, state].
inline Tensor rk4(const Tensors& weights, const Tensors& xs) {
  const double dt = 0.01;
  const auto cell = [&](const Tensor& y, const Tensor& force) {
    const auto slope = [&](const Tensor& at) {
      return matmul(tanh(matmul(at, weights[0]) + weights[1]), weights[2]) + force;
    };
    const Tensor k1 = slope(y);
    const Tensor k2 = slope(y + dt / 2 * k1);
    const Tensor k3 = slope(y + dt / 2 * k2);
    const Tensor k4 = slope(y + dt * k3);
    const Tensor next = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
    return std::pair{next, next};
  };
  return mean(square(scan(cell, ones({xs[0].size(1), xs[0].size(2)}, DType::f64), xs[0]).second));
}

}  // namespace cells
