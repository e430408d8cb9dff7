#include "hub/frozen_weights.h"

#include <gradatim/ops.h>

#include <set>

#include "hub/pretrained.h"
#include "tensor/node.h"

namespace gradatim::hub {
namespace {

using Parameters = std::vector<nn::Named<Parameter>>;

Parameters frozen_parameters(nn::ModuleBase& model) {
  Parameters parameters = model.named_parameters();
  std::erase_if(parameters, [](const auto& named) { return !named.value->frozen(); });
  return parameters;
}

// Replaces those of another dtype, which assigning would keep. Returns whether there were any.
bool convert(const Parameters& parameters, const std::function<DType(std::size_t)>& dtype_for) {
  std::map<std::uint64_t, const Parameter*> replaced;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Parameter& parameter = *parameters[i].value;
    const DType dtype = dtype_for(i);
    if (parameter.dtype() == dtype) continue;
    const auto [first, is_first] = replaced.try_emplace(parameter.id(), &parameter);
    parameter = is_first ? Parameter(astype(parameter, dtype)) : Parameter();
    parameter.tie(*first->second);
    parameter.freeze();
  }
  return !replaced.empty();
}

bool convert_to_stored(const Parameters& parameters, const std::vector<std::string>& names,
                       const Weights& weights) {
  return convert(parameters, [&](std::size_t i) {
    const DType stored = weights.info(names[i]).dtype;
    // An f64 weight would promote the whole step to f64.
    return stored == DType::f64 ? DType::f32 : stored;
  });
}

// Straight into the tensor's own memory: a budget has no room for a second copy.
Tensor read_tensor(const Weights& weights, const std::string& name) {
  const safetensors::TensorInfo info = weights.info(name);
  const auto data = std::make_shared<Storage>(info.size_in_bytes());
  weights.read(name, {data->data(), data->size()});
  return detail::make_leaf({info.dtype, info.shape}, data);
}

}  // namespace

void convert_frozen(nn::ModuleBase& model, DType dtype) {
  convert(frozen_parameters(model), [&](std::size_t) { return dtype; });
}

bool convert_frozen(nn::ModuleBase& model, const Weights& weights) {
  const Parameters parameters = frozen_parameters(model);
  return convert_to_stored(parameters, match_weights(parameters, weights), weights);
}

void load_frozen_weights(nn::ModuleBase& model, const Weights& weights,
                         const std::function<void(Parameter&)>& on_loaded) {
  const Parameters parameters = frozen_parameters(model);
  const std::vector<std::string> names = match_weights(parameters, weights);
  convert_to_stored(parameters, names, weights);
  std::set<std::uint64_t> loaded;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    Parameter& parameter = *parameters[i].value;
    if (!loaded.insert(parameter.id()).second) continue;
    const Tensor stored = read_tensor(weights, names[i]);
    parameter =
        stored.dtype() == parameter.dtype() ? stored : evaluate(astype(stored, parameter.dtype()));
    if (on_loaded) on_loaded(parameter);
  }
}

}  // namespace gradatim::hub
