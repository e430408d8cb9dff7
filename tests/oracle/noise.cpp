#include "oracle/noise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "ir/attention.h"
#include "ir/images.h"
#include "oracle/xla.h"
#include "passes/core/rewriter.h"

namespace gradatim::oracle {
namespace {

using ir::Array;
using ir::OpKind;

enum class Freedom : std::uint8_t {
  none,
  sign_of_zero,
  // Also an error relative to the result.
  rounding,
  // Also an error relative to the sum of the terms' magnitudes, which does not cancel as they do.
  summation,
};

Freedom freedom(OpKind kind) {
  switch (kind) {
    case OpKind::convert:
    case OpKind::neg:
    case OpKind::abs:
    case OpKind::floor:
    case OpKind::ceil:
    case OpKind::round:
    case OpKind::rem:
    case OpKind::select: return Freedom::none;
    case OpKind::maximum:
    case OpKind::minimum:
    case OpKind::reduce_max:
    case OpKind::reduce_min: return Freedom::sign_of_zero;
    case OpKind::reduce_sum:
    case OpKind::cumsum:
    case OpKind::contract:
    case OpKind::scatter_add: return Freedom::summation;
    default:
      return info(kind).op_class == ir::OpClass::pointwise ? Freedom::rounding : Freedom::none;
  }
}

// `op` on operands whose floating-point elements have gone through `change`.
Array evaluate_on(const ir::Graph& graph, const ir::Op& op, const std::vector<Array>& values,
                  double (*change)(double)) {
  std::vector<Array> changed(values.size());
  for (const ir::Value operand : op.operands) {
    Array& x = changed[operand] = values[operand];
    if (!is_floating(x.type.dtype)) continue;
    for (std::int64_t i = 0, n = x.type.numel(); i < n; ++i) x.set_real(i, change(x.real(i)));
  }
  return ir::evaluate(graph, op, changed)[0];
}

// For each element of a sum, the error that another order of additions may typically bring. It
// grows slowly with the number of terms.
std::vector<double> summation_errors(const ir::Graph& graph, const ir::Op& op,
                                     const std::vector<Array>& values) {
  const Array sizes = evaluate_on(graph, op, values, [](double x) { return std::abs(x); });
  const Array terms = evaluate_on(graph, op, values, [](double /*x*/) { return 1.0; });
  const bool in_f64 = !has_xla() && (op.kind == OpKind::reduce_sum || op.kind == OpKind::cumsum);
  const bool rounds_between_axes =
      op.kind == OpKind::reduce_sum && op.attributes.integers("axes").size() > 1;
  const DType dtype = sizes.type.dtype;
  std::vector<double> errors(sizes.type.numel());
  for (std::int64_t i = 0; i < std::ssize(errors); ++i) {
    errors[i] = spacing(in_f64 ? DType::f64 : dtype, sizes.real(i)) * (1 + (terms.real(i) / 256));
    if (rounds_between_axes) errors[i] += spacing(dtype, sizes.real(i));
  }
  return errors;
}

// If the op is attention or its gradient, on a GPU or in XLA, of half tensors: their dtype. Those
// then round the weights, the gradient of the scores and the results to it.
std::optional<DType> half_of_attention(const ir::Op& op) {
  if (op.kind != OpKind::composite || (test_device() == Device::cpu() && !has_xla())) return {};
  const std::string& name = op.attributes.text("name");
  if (name != "attention" && name != "attention_grad") return {};
  return ir::Attention::of(op.attributes).half;
}

// For each element of a sum within such attention, the most that rounding its terms can move it.
// The scores have none: their terms are products of the operands, which are exact.
std::vector<double> half_errors(const ir::Graph& body, const ir::Op& op,
                                const std::vector<Array>& values, DType half) {
  std::vector<double> errors(body.type(op.result()).numel());
  const auto is_input = [&](ir::Value x) {
    return body.producer(passes::behind_views(body, x)) == nullptr;
  };
  if (std::ranges::all_of(op.operands, is_input)) return errors;
  const Array sizes = evaluate_on(body, op, values, [](double x) { return std::abs(x); });
  // An f16 keeps its 11 bits only down to 2^-14.
  const Array padded =
      evaluate_on(body, op, values, [](double x) { return std::abs(x) + 0x1p-14; });
  for (std::int64_t i = 0; i < std::ssize(errors); ++i)
    errors[i] = half == DType::bf16 ? 0x1p-8 * sizes.real(i) : 0x1p-11 * padded.real(i);
  return errors;
}

bool is_image_gradient_in_cudnn(const ir::Graph& graph, const ir::Op& op) {
  return ir::is_convolution(op) && ir::is_gradient(op.attributes) &&
         ir::gives_image(op.attributes) && graph.type(op.results[0]).dtype == DType::f32;
}

// Each weight that is not finite is tried alone, as a 1 among zeros, with an output gradient of
// ones. The pixels of its channel that then get nothing are those that it never met.
void add_products_with_zeros(const ir::Op& op, const std::vector<Array>& values, Array& gradient) {
  const Array& weights = values[op.operands[1]];
  const Shape& image = gradient.type.shape;
  const Shape& filters = weights.type.shape;
  const std::int64_t filters_per_group = filters[0] / op.attributes.integer("groups");
  std::vector<Array> operands{values[op.operands[0]], {}, values[op.operands[2]]};
  for (std::int64_t i = 0; i < operands[2].type.numel(); ++i) operands[2].set_real(i, 1);
  for (std::int64_t w = 0; w < weights.type.numel(); ++w) {
    if (std::isfinite(weights.real(w))) continue;
    operands[1] = Array::of(weights.type);
    operands[1].set_real(w, 1);
    const Array met = ir::interpret(op.body->graph, operands)[0];
    const std::int64_t window = w / (filters[2] * filters[3]);
    const std::int64_t channel =
        (window / filters[1] / filters_per_group * filters[1]) + (window % filters[1]);
    for (std::int64_t i = 0; i < gradient.type.numel(); ++i) {
      if (i / (image[2] * image[3]) % image[1] == channel && met.real(i) == 0)
        gradient.set_real(i, std::nan(""));
    }
  }
}

class NoisyRun {
 public:
  NoisyRun(double ulps, Dice& dice, const std::vector<bool>* exact_signs = nullptr)
      : ulps_(ulps), dice_(dice), exact_signs_(exact_signs) {}

  void multiply_zeros_as_cudnn() { as_cudnn_ = true; }

  // Whether each sum or difference of two numbers was negative, in order.
  const std::vector<bool>& signs() const { return signs_; }

  // The outputs, and then the inputs as the stores leave them.
  Results run(const ir::Graph& graph, const std::vector<Array>& inputs) {
    std::vector<Array> values(graph.value_count());
    for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
    std::vector<ir::Value> finals = graph.inputs();
    for (const ir::Op& op : graph.ops()) {
      if (op.kind == OpKind::store) {
        const auto target = std::ranges::find(graph.inputs(), op.operands[0]);
        finals[target - graph.inputs().begin()] = op.operands[1];
        continue;
      }
      Results results = evaluate(graph, op, values);
      for (std::size_t i = 0; i < op.results.size(); ++i) {
        values[op.results[i]] = std::move(results[i]);
      }
    }
    Results results;
    for (const ir::Value output : graph.outputs()) results.push_back(values[output]);
    for (const ir::Value value : finals) results.push_back(values[value]);
    return results;
  }

 private:
  Results evaluate(const ir::Graph& graph, const ir::Op& op, const std::vector<Array>& values) {
    const auto run_body = [this](const ir::Graph& body, std::vector<Array>& inputs) {
      Results outputs = run(body, inputs);
      outputs.resize(body.outputs().size());
      return outputs;
    };
    const std::optional<DType> outer = half_;
    if (op.body) half_ = half_of_attention(op);
    Results results = ir::evaluate(graph, op, values, run_body);
    half_ = outer;
    const Freedom free = freedom(op.kind);
    Array& out = results[0];
    if (as_cudnn_ && is_image_gradient_in_cudnn(graph, op))
      add_products_with_zeros(op, values, out);
    if (free == Freedom::none || !is_floating(out.type.dtype)) return results;

    std::vector<double> errors(out.type.numel());
    if (free == Freedom::summation) errors = summation_errors(graph, op, values);
    // Unlike the others, these are bounds, which more ulps do not widen.
    if (free == Freedom::summation && half_ && ulps_ > 0) {
      const std::vector<double> rounded = half_errors(graph, op, values, *half_);
      for (std::size_t i = 0; i < errors.size(); ++i) errors[i] += rounded[i] / ulps_;
    }
    for (std::int64_t i = 0; i < std::ssize(errors); ++i) {
      double value = out.real(i);
      const bool can_cancel = op.kind == OpKind::add || op.kind == OpKind::sub;
      if (can_cancel && has_crossed_zero(value)) value = 0;
      if (!std::isfinite(value)) continue;
      if (free != Freedom::sign_of_zero) {
        value += dice_.real(-ulps_, ulps_) * (errors[i] + spacing(out.type.dtype, value));
      }
      out.set_real(i, value == 0 ? dice_.pick({0.0, -0.0}) : value);
    }
    return results;
  }

  bool has_crossed_zero(double value) {
    signs_.push_back(value < 0);
    return exact_signs_ != nullptr && (*exact_signs_)[signs_.size() - 1] != signs_.back();
  }

  double ulps_;
  Dice& dice_;
  const std::vector<bool>* exact_signs_;
  std::vector<bool> signs_;
  bool as_cudnn_ = false;
  // Set while the body of half attention runs.
  std::optional<DType> half_;
};

template <class T>
double spacing_of(double magnitude) {
  using Limits = std::numeric_limits<T>;
  if (magnitude == 0) return 0;
  return std::max<double>(std::abs(magnitude) * Limits::epsilon(), Limits::denorm_min());
}

}  // namespace

double spacing(DType dtype, double magnitude) {
  return dtype == DType::f64 ? spacing_of<double>(magnitude) : spacing_of<float>(magnitude);
}

Results run_with_noise(const Trial& trial, double ulps, Dice& dice) {
  return NoisyRun(ulps, dice).run(trial.graph, trial.inputs);
}

Results run_with_cancellation(const Trial& trial, double ulps, Dice& dice) {
  NoisyRun exact(0, dice);
  exact.run(trial.graph, trial.inputs);
  return NoisyRun(ulps, dice, &exact.signs()).run(trial.graph, trial.inputs);
}

Results run_with_cudnn_zeros(const Trial& trial) {
  Dice dice(0);
  NoisyRun exact(0, dice);
  exact.multiply_zeros_as_cudnn();
  return exact.run(trial.graph, trial.inputs);
}

}  // namespace gradatim::oracle
