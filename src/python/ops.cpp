// `Tensor` and the op functions, under their C++ names.
#include <gradatim/autodiff.h>
#include <gradatim/ops.h>

#include "python/bindings.h"
#include "tensor/primitives.h"

namespace gradatim::python {
namespace {

using Number = std::variant<bool, std::int64_t, double>;
using Either = std::variant<Tensor, bool, std::int64_t, double>;
using Maybe = std::optional<Tensor>;
using Unary = Tensor (*)(const Input&);
using Binary = Tensor (*)(const Operand&, const Operand&);

Scalar scalar_of(const Number& number) {
  return std::visit([](auto value) { return Scalar(value); }, number);
}
Operand operand_of(const Either& x) {
  return std::visit([](const auto& value) { return Operand(value); }, x);
}

void bind_tensor(nb::module_& module) {
  // The importer notes on a tensor how it was made.
  nb::class_<Tensor> tensor(module, "Tensor", nb::dynamic_attr());
  tensor.def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("rank", &Tensor::rank);
  tensor.def("__neg__", [](const Tensor& x) { return -x; }).def("__invert__", [](const Tensor& x) {
    return ~x;
  });

  const auto bind = [&](const std::string& name, Binary op) {
    tensor.def(("__" + name + "__").c_str(),
               [op](const Tensor& a, const Either& b) { return op(a, operand_of(b)); });
  };
  const auto bind_both_ways = [&](const std::string& name, Binary op) {
    bind(name, op);
    tensor.def(("__r" + name + "__").c_str(),
               [op](const Tensor& b, const Either& a) { return op(operand_of(a), b); });
  };
  bind_both_ways("add", operator+);
  bind_both_ways("sub", operator-);
  bind_both_ways("mul", operator*);
  bind_both_ways("truediv", operator/);
  bind_both_ways("and", operator&);
  bind_both_ways("or", operator|);
  bind_both_ways("xor", operator^);
  // Python reflects a comparison by itself.
  bind("lt", operator<);
  bind("le", operator<=);
  bind("gt", operator>);
  bind("ge", operator>=);
}

void bind_pointwise(nb::module_& module) {
  const std::pair<const char*, Unary> unary[] = {
      {"abs", abs},           {"sign", sign},
      {"floor", floor},       {"ceil", ceil},
      {"round", round},       {"sqrt", sqrt},
      {"rsqrt", rsqrt},       {"exp", exp},
      {"expm1", expm1},       {"log", log},
      {"log1p", log1p},       {"sin", sin},
      {"cos", cos},           {"tanh", tanh},
      {"erf", erf},           {"sigmoid", sigmoid},
      {"relu", relu},         {"silu", silu},
      {"gelu", gelu},         {"gelu_tanh", gelu_tanh},
      {"softplus", softplus}, {"isnan", isnan},
      {"isfinite", isfinite}, {"stop_gradient", stop_gradient}};
  for (const auto& [name, op] : unary) module.def(name, [op](const Tensor& x) { return op(x); });

  const std::pair<const char*, Binary> binary[] = {{"eq", operator== },
                                                    {"ne", operator!= },
                                                     {"floor_divide", floor_divide},
                                                     {"remainder", remainder},
                                                     {"pow", pow},
                                                     {"maximum", maximum},
                                                     {"minimum", minimum}};
  for (const auto& [name, op] : binary) {
    module.def(name,
               [op](const Either& a, const Either& b) { return op(operand_of(a), operand_of(b)); });
  }
  module.def("where", [](const Tensor& condition, const Either& a, const Either& b) {
    return where(condition, operand_of(a), operand_of(b));
  });
  module.def("astype", [](const Tensor& x, DType dtype) { return astype(x, dtype); });
  module.def("redirect_gradient", detail::redirect_gradient);
}

void bind_sources(nb::module_& module) {
  module.def("full", [](const Shape& shape, const Number& value, DType dtype) {
    return full(shape, scalar_of(value), dtype);
  });
  module.def("arange", [](std::int64_t count) { return arange(count); });
  module.def("rand", [](const Shape& shape, DType dtype) { return rand(shape, dtype); });
  module.def("randn", [](const Shape& shape, DType dtype) { return randn(shape, dtype); });
  module.def("randint", [](std::int64_t low, std::int64_t high, const Shape& shape) {
    return randint(low, high, shape);
  });
  module.def("dropout", [](const Tensor& x, double p) { return dropout(x, p); });
}

// The reductions keep their axes.
void bind_reductions(nb::module_& module) {
  const std::pair<const char*, Tensor (*)(const Input&, const Axes&, bool)> reductions[] = {
      {"sum", sum}, {"mean", mean}, {"amax", amax},           {"amin", amin},
      {"any", any}, {"all", all},   {"logsumexp", logsumexp}, {"prod", prod}};
  for (const auto& [name, op] : reductions) {
    module.def(name,
               [op](const Tensor& x, const std::vector<int>& axes) { return op(x, axes, true); });
  }
  module.def("argmax", [](const Tensor& x, int axis) { return argmax(x, axis, true); });
  module.def("argmin", [](const Tensor& x, int axis) { return argmin(x, axis, true); });

  const std::pair<const char*, Tensor (*)(const Input&, int)> along[] = {
      {"cumsum", cumsum}, {"softmax", softmax}, {"log_softmax", log_softmax}, {"flip", flip}};
  for (const auto& [name, op] : along)
    module.def(name, [op](const Tensor& x, int axis) { return op(x, axis); });
}

void bind_movement(nb::module_& module) {
  module.def("reshape", [](const Tensor& x, const Shape& shape) { return reshape(x, shape); });
  module.def("broadcast_to",
             [](const Tensor& x, const Shape& shape) { return broadcast_to(x, shape); });
  // What a broadcast repeats, which has the same rank. Any other tensor is its own result.
  module.def("before_broadcast", [](const Tensor& x) {
    const detail::Node& node = detail::node_of(x);
    return node.role == detail::Role::op && node.kind == ir::OpKind::broadcast ? node.inputs[0] : x;
  });
  module.def("permute",
             [](const Tensor& x, const std::vector<int>& order) { return permute(x, order); });
  module.def("slice", [](const Tensor& x, int axis, std::int64_t start, std::int64_t stop,
                         std::int64_t step) { return slice(x, axis, start, stop, step); });
  module.def("concat", [](const Tensors& parts, int axis) { return concat(parts, axis); });
  module.def("pad",
             [](const Tensor& x, int axis, std::int64_t before, std::int64_t after,
                const Number& value) { return pad(x, axis, before, after, scalar_of(value)); });
  module.def("gather", [](const Tensor& x, int axis, const Tensor& indices) {
    return gather(x, axis, indices);
  });
  module.def("take", [](const Tensor& x, const Tensor& indices, int axis) {
    return take(x, indices, axis);
  });
  module.def("scatter_add",
             [](const Tensor& x, int axis, const Tensor& indices, const Tensor& updates) {
               return scatter_add(x, axis, indices, updates);
             });
}

CrossEntropyOptions loss_options(bool takes_mean, std::int64_t ignored) {
  return {takes_mean ? Reduction::mean : Reduction::sum, ignored};
}

void bind_layers(nb::module_& module) {
  using namespace nb::literals;
  module.def("matmul", [](const Tensor& a, const Tensor& b) { return matmul(a, b); });
  module.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias) {
        return linear(x, weight, bias.value_or(Tensor()));
      },
      "x"_a, "weight"_a, "bias"_a.none());
  module.def(
      "rms_norm",
      [](const Tensor& x, const Maybe& weight, double eps) {
        return rms_norm(x, weight.value_or(Tensor()), eps);
      },
      "x"_a, "weight"_a.none(), "eps"_a);
  module.def(
      "layer_norm",
      [](const Tensor& x, const Maybe& weight, const Maybe& bias, double eps) {
        return layer_norm(x, weight.value_or(Tensor()), bias.value_or(Tensor()), eps);
      },
      "x"_a, "weight"_a.none(), "bias"_a.none(), "eps"_a);
  module.def(
      "attention",
      [](const Tensor& q, const Tensor& k, const Tensor& v, const Maybe& mask, bool causal,
         double p, std::optional<double> scale) {
        return attention(q, k, v, {causal, mask.value_or(Tensor()), p, scale});
      },
      "q"_a, "k"_a, "v"_a, "mask"_a.none(), "causal"_a, "dropout"_a, "scale"_a.none());
  module.def("cross_entropy",
             [](const Tensor& logits, const Tensor& labels, bool takes_mean, std::int64_t ignored) {
               return cross_entropy(logits, labels, loss_options(takes_mean, ignored));
             });
  module.def("linear_cross_entropy", [](const Tensor& x, const Tensor& weight, const Tensor& labels,
                                        bool takes_mean, std::int64_t ignored) {
    return linear_cross_entropy(x, weight, labels, loss_options(takes_mean, ignored));
  });
}

}  // namespace

void bind_ops(nb::module_& module) {
  for (const auto bind : {bind_tensor, bind_pointwise, bind_sources, bind_reductions, bind_movement,
                          bind_layers, bind_formulas})
    bind(module);
}

}  // namespace gradatim::python
