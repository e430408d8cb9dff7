#include "recurrences.h"

#include <cmath>
#include <numeric>

#include "cells.h"

namespace gradatim::bench {
namespace {

// Only the last state counts, so that nothing but the saved values grows with the length.
Tensor long_rnn(const std::vector<Tensor>& weights, const std::vector<Tensor>& xs) {
  const auto cell = [&](const Tensor& h, const Tensor& x) {
    return std::pair{tanh(matmul(h, weights[0]) + x * weights[1]) * 0.1 + h * 0.9, std::tuple{}};
  };
  return mean(square(scan(cell, zeros({xs[0].size(1), weights[1].size(0)}), xs[0]).first));
}

// Fifty scalar carries and next to no arithmetic: what a step costs in itself.
Tensor counters(const std::vector<Tensor>& weights, const std::vector<Tensor>& /*xs*/) {
  const auto increment = [](std::vector<Tensor> carries, std::tuple<> none) {
    for (Tensor& carry : carries) carry += 1;
    return std::pair{carries, none};
  };
  return sum(stack(scan(increment, weights, {}, {.length = 1'000'000}).first, 0));
}

std::vector<Tensor> random_tensors(const std::vector<Shape>& shapes, DType dtype) {
  std::vector<Tensor> tensors;
  for (const Shape& shape : shapes) tensors.push_back(evaluate(0.1 * randn(shape, dtype)));
  return tensors;
}

// On the host, so that it does not rest on the device that it helps to check.
double norm_of(const Tensor& x) {
  const auto norm = [](const auto& values) {
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  };
  return x.dtype() == DType::f64 ? norm(x.to_vector<double>()) : norm(x.to_vector<float>());
}

}  // namespace

std::span<const Recurrence> recurrences() {
  using enum DType;
  static const std::vector<Recurrence> table = {
      {"gru-scan", cells::gru, f32, {{64, 192}, {64, 192}}, {{512, 16, 64}}},
      {"ssm-scan",
       cells::ssm,
       f32,
       {{256, 16}},
       {{1024, 4, 256}, {1024, 4, 256}, {1024, 4, 16}, {1024, 4, 16}}},
      {"lstm-scan", cells::lstm, f32, {{64, 256}, {64, 256}, {256}}, {{512, 16, 64}}},
      {"lstm-wide", cells::lstm, f32, {{512, 2048}, {512, 2048}, {2048}}, {{512, 32, 512}}},
      {"rk4-scan", cells::rk4, f64, {{4, 32}, {32}, {32, 4}}, {{1000, 16, 4}}},
      {"counter-scan", counters, f32, std::vector(50, Shape{}), {}},
      {"long-scan", long_rnn, f32, {{32, 32}, {32}}, {{100'000, 8, 1}}},
  };
  return table;
}

Figures measure(const Recurrence& workload, const Options& options) {
  const std::vector<Tensor> weights = random_tensors(workload.weights, workload.dtype);
  std::vector<Shape> shapes = workload.xs;
  if (options.length > 0) {
    for (Shape& shape : shapes) shape[0] = options.length;
  }
  const std::vector<Tensor> xs = random_tensors(shapes, workload.dtype);
  std::vector<Tensor> all = weights;
  all.insert(all.end(), xs.begin(), xs.end());
  save_inputs(options, {}, all);
  auto step = compile(
      [&] {
        const Tensor loss = workload.loss(weights, xs);
        return std::pair{loss, grad(loss, all)};
      },
      // As the peers that compile do, it traces once.
      {.threads = options.planned_threads,
       .record_once = true,
       .memory_budget = options.memory_budget,
       .precision = options.precision,
       .device = options.device});
  if (options.planned_threads > 0) return plan_step(step);
  Figures figures = time_steps(step, options, [&] { return step().first.item<float>(); });
  for (const Tensor& gradient : step().second) figures.gradient_norms.push_back(norm_of(gradient));
  return figures;
}

}  // namespace gradatim::bench
